"""Multiplies rows of a left operand by one panel of a right operand, a register tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from xnnc.cpu_target.tiles import Sums, Tiling, multiply, prefetch_share
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Shape
from xnnc.passes.loops.kernel import Index, Kernel, ravel, typical
from xnnc.passes.loops.storage import Memory
from xnnc.passes.loops.tir import Value

Results: TypeAlias = list[tuple[Dim, Dim, Value]]  # The row, columns and value of each vector.
Finish: TypeAlias = Callable[[Results], None]


@dataclass(frozen=True)
class Ahead:
    """Weights that are far from the core and needed next, so are fetched during this panel."""

    memory: Memory
    start: Dim
    size: Dim


@dataclass(frozen=True)
class Panel:
    """One panel of the right operand, laid out [step, column] from `start`."""

    number: Dim
    memory: Memory
    start: Dim
    ahead: Ahead | None = None


@dataclass(frozen=True)
class Multiplier:
    """A product whose depth is a grid of steps. Subclasses change what a step is."""

    kernel: Kernel
    tiling: Tiling
    depth: Shape
    sum_type: str

    @property
    def panel_size(self) -> Dim:
        return dims.product(self.depth) * self.tiling.width

    def zero(self) -> Value:
        return self.kernel.code.constant(0, self.sum_type).spread(self.tiling.lanes)

    def right_vector(self, panel: Panel, step: Dim, first_column: int) -> Value:
        column = first_column + self.kernel.code.lane(self.tiling.lanes)
        return panel.memory.load(panel.start + step * self.tiling.width + column)

    def add_product(self, left: Value, right: Value, total: Value) -> Value:
        return left.fma(right, total)

    def pack(self, panel: Panel, read: Callable[[Index, Dim], Value]) -> None:
        """Fill a panel at run time with `read(step, column within the panel)`."""
        code, tiling = self.kernel.code, self.tiling
        for width in tiling.panel_widths(code, panel.number):
            for step in code.grid(self.depth):
                start = panel.start + ravel(step, self.depth) * tiling.width
                for column in tiling.vector_columns(code, width) if width != tiling.width else ():
                    panel.memory.store(start + column, self.zero())
                for column, _ in code.vector_loop(width, tiling.lanes):
                    panel.memory.store(start + column, read(step, column))

    def run(
        self,
        panel: Panel,
        tiles: tuple[Dim, Dim],
        left: Callable[[Dim], Callable[[Index], Value]],
        finish: Finish,
        bias: Callable[[Dim], Value] | None = None,
    ) -> None:
        """Compute a range of tiles, and hand their vectors to `finish`.

        `left(row)` gives that row as a function of the step. `bias` takes a column of the panel.
        """
        code, tiling, steps = self.kernel.code, self.tiling, dims.product(self.depth)
        for width in tiling.panel_widths(code, panel.number):
            columns = tiling.vector_columns(code, width)
            start = [bias(column) if bias else self.zero() for column in columns]
            for tile, rows in tiling.row_tiles(code, *tiles):

                def right(step: Index, tile: Dim = tile, count: int = len(columns)) -> list[Value]:
                    at = ravel(step, self.depth)
                    if ahead := panel.ahead:
                        done = (tile - tiles[0]) * steps + at
                        share = (
                            min(dims.bounds(tiles[1] - tiles[0])[1], typical(tiling.tiles)) * steps
                        )
                        prefetch_share(ahead.memory, ahead.start, ahead.size, done, share)
                    return [self.right_vector(panel, at, i * tiling.lanes) for i in range(count)]

                lefts = list(map(left, rows))
                sums = multiply([start] * len(rows), self.depth, lefts, right, self.add_product)
                emit = self._whole_tile if dims.is_static(width) else self._from_stack
                emit(sums, rows, panel.number * tiling.width, width, finish)

    def _whole_tile(
        self, sums: Sums, rows: list[Dim], first: Dim, width: Dim, finish: Finish
    ) -> None:
        code, full = self.kernel.code, self.tiling.lanes
        lanes = [min(full, int(width) - start) for start in range(0, width, full)]
        results = [
            (row, first + at * full + code.lane(lanes[at]), vector.pick(range(lanes[at])))
            for row, vectors in zip(rows, sums, strict=True)
            for at, vector in enumerate(vectors)
        ]
        finish(sorted(results, key=lambda result: -result[2].lanes))

    def _from_stack(
        self, sums: Sums, rows: list[Dim], first: Dim, width: Dim, finish: Finish
    ) -> None:
        """Finish in a loop, which can stop at any column."""
        code, tiling = self.kernel.code, self.tiling
        stack = code.stack_buffer(len(rows) * tiling.width, self.sum_type)
        for row, vectors in enumerate(sums):
            for column, vector in zip(tiling.vector_columns(code, width), vectors, strict=True):
                stack.store(row * tiling.width + column, vector)
        for at in code.loop(rows[-1] - rows[0] + 1):
            for column, _ in code.vector_loop(width, tiling.width):
                finish([(rows[0] + at, first + column, stack.load(at * tiling.width + column))])
