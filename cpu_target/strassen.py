"""One level of Strassen's algorithm: seven products of halves in place of eight.

The halves are a pair of neighbouring rows, the two ends of the depth, and neighbouring panels. They
are added before they are multiplied, so each must be of its partner's size or it would drown in the
other's rounding. Weights are checked for that. Rows are scaled by powers of two, and one that is
not finite is left out and multiplied plainly.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xnnc.core.machine import Machine
from xnnc.cpu_target.matmul import Product
from xnnc.cpu_target.multiplier import Ahead, Multiplier, Panel, Tile
from xnnc.cpu_target.reduction import fold_lanes
from xnnc.cpu_target.tiles import Tiling
from xnnc.cpu_target.toom_cook import scaled_sum
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Shape
from xnnc.ir.dtypes import FLOAT32
from xnnc.ir.graph import Array, Node, Tensor
from xnnc.passes.loops.functions import at_least, at_most
from xnnc.passes.loops.kernel import Index, Kernel, Work, unravel
from xnnc.passes.loops.storage import Memory
from xnnc.passes.loops.values import Cell, Value

# Quarters are in row-major order. Product i is (_LEFT[i] @ left) (_RIGHT[i] @ right).
_LEFT = np.array(
    [[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1],
     [1, 1, 0, 0], [-1, 0, 1, 0], [0, 1, 0, -1]]
)  # fmt: skip
# As a quarter, another, and the second one's factor. These are column-major, as the panels lie.
_RIGHT = np.array([[0, 3, 1], [0, 0, 0], [2, 3, -1], [1, 0, -1], [3, 3, 0], [0, 2, 1], [1, 3, 1]])
_RESULT = np.array(
    [[1, 0, 0, 1, -1, 0, 1], [0, 0, 1, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0, 0], [1, -1, 1, 0, 0, 1, 0]]
)
# In a smaller product, the additions and their traffic between cores cost what is saved.
_FEWEST_ROWS, _SHORTEST_SIDE = 160, 768
_MOST_PAIRS = 128  # In a block.
_TAIL = 16  # Elements after each row of halves. They hold its scale, and stagger the cache's sets.
_WIDEST_SPREAD = 32  # Between the sizes of the weights' rows, or of their columns.


def _tiling(rows: Dim, columns: Dim, machine: Machine) -> Tiling:
    """The sums fill three quarters of the registers, and the width is a power of two."""
    return Tiling(rows, columns, 6, machine.vector_registers // 8, machine.vector_bytes // 4)


def suits(rows: Dim, weights: Array, machine: Machine) -> bool:
    """Say whether a product by [depth, columns] can be as accurate this way, and faster."""
    depth, columns = weights.shape
    tiling = _tiling(rows, columns, machine)
    if dims.bounds(rows)[1] < _FEWEST_ROWS or min(depth, columns) < _SHORTEST_SIDE:
        return False
    if depth % (2 * tiling.lanes) or columns % (2 * tiling.width):
        return False
    sizes = abs(weights)
    mean = sizes.mean(dtype=np.float64)
    means = (sizes.mean(axis, np.float64) for axis in (0, 1))
    is_even = 1e-15 < mean < 1e15 and all(m.max() < _WIDEST_SPREAD * m.min() for m in means)
    # Where many weights are about zero, a result may depend on just a few small activations.
    return bool(is_even and np.count_nonzero(sizes < mean / 100) < sizes.size / 20)


def halves_shape(x: Tensor) -> Shape:
    return len(_LEFT), dims.ceildiv(dims.product(x.shape[:-1]), 2), x.shape[-1] // 2 + _TAIL


def _pair_of_rows(pair: Dim, rows: Shape) -> list[Index]:
    last = dims.product(rows) - 1
    return [unravel(dims.minimum(2 * pair + at, last), rows) for at in range(2)]


def generate_halves(kernel: Kernel, node: Node) -> Work:
    """Compute the left operands of the seven products."""
    code, (x,), lanes = kernel.code, node.inputs, kernel.lanes(FLOAT32)
    pairs, half = node.output.shape[1], x.shape[-1] // 2
    for (pair,) in kernel.tasks(pairs):
        rows = []
        for at, row in enumerate(_pair_of_rows(pair, x.shape[:-1])):
            largest = Cell(code.constant(0, "int32").spread(2 * lanes))
            for step, _ in code.vector_loop(2 * half, 2 * lanes):
                bits = kernel.read(x, (*row, step)).reinterpret("int32") & (2**31 - 1)
                largest.set(at_least(largest.get(), bits))
            most = fold_lanes(largest.get(), at_least)
            exponent, is_finite = at_most(at_least(most >> 23, 1), 253), most >> 23 < 255
            scale, inverse = ((e << 23).reinterpret("float32") for e in (exponent, 254 - exponent))
            kernel.store(
                (at, pair, half), is_finite.select(most.equals(0).select(0, scale), np.nan)
            )
            rows.append((row, inverse, -is_finite.cast("int32")))
        for step, _ in code.vector_loop(half, lanes):
            quarters = [
                (kernel.read(x, (*row, first + step)).reinterpret("int32") & keep).reinterpret(
                    "float32"
                )
                * inverse
                for row, inverse, keep in rows
                for first in (0, half)
            ]
            for product, factors in enumerate(_LEFT):
                kernel.store((product, pair, step), scaled_sum(factors, quarters))
    return Work(pairs, x.size // 2)


@dataclass(frozen=True)
class _Combining(Multiplier):
    """Makes a panel from two quarters of the weights, as the first tile uses it."""

    table: Memory
    starts: tuple[Dim, Dim]
    factor: Value

    def right_vector(self, panel: Panel, step: Dim, first_column: int) -> Value:
        at = step * self.tiling.width + first_column + self.kernel.code.lane(self.tiling.lanes)
        first, second = (self.table.load(start + at) for start in self.starts)
        panel.memory.store(panel.start + at, vector := second.fma(self.factor, first))
        return vector


class StrassenProduct(Product):
    """A `matmul` whose last operand is what `generate_halves` made of its first."""

    def make_multiplier(self, rows: Dim) -> Multiplier:
        tiling = _tiling(rows, self.columns, self.kernel.machine)
        return Multiplier(self.kernel, tiling, self.depth, "float32")

    def generate(self) -> Work:
        rows = self.tiling.rows
        is_worthwhile, plain = 1 - dims.less(rows, _FEWEST_ROWS), Work(0, 0)
        for _ in self.code.when(1 - is_worthwhile):
            plain = super().generate()
        tiling = replace(self.tiling, rows=dims.ceildiv(rows, 2), columns=self.columns // 2)
        self.halves = Multiplier(self.kernel, tiling, (self.depth[0] // 2,), "float32")
        size = tiling.even_block(_MOST_PAIRS // tiling.height)
        self.products = self.kernel.scratch(
            size * tiling.height * len(_LEFT) * tiling.width, FLOAT32
        )
        grid = dims.ceildiv(tiling.tiles, size), tiling.panels
        for _ in self.code.when(is_worthwhile):
            for block, panel in self.kernel.tasks(*grid):
                tiles = tiling.block(block, size)
                first, stop = (self.kernel.pin(tiling.first_row(tile)) for tile in tiles)
                self.multiply(panel, tiles, first)
                for pair in self.code.loop(stop, first):
                    self.finish(panel, pair, pair - first)
        return Work(dims.select(is_worthwhile, dims.product(grid), plain.tasks), self.cycles)

    def bias(self, batch: Index, panel: Dim) -> Callable[[Dim], Value] | None:
        bias = self.node.inputs[2:-1]
        return self.per_column(bias[0].array, batch, panel) if bias else None

    def multiply(self, number: Dim, tiles: tuple[Dim, Dim], first: Dim) -> None:
        kernel, code, halves, table = self.kernel, self.code, self.halves, self.table
        assert table
        quarter = halves.panel_size
        recipes = kernel.table(_RIGHT.astype(np.int32))
        combined, share = kernel.scratch(quarter, FLOAT32), dims.ceildiv(4 * quarter, len(_LEFT))
        for product in code.loop(len(_LEFT)):
            *parts, factor = (recipes.load(3 * product + at) for at in range(3))
            one, other = ((4 * number + code.symbol(part, 0, 3)) * quarter for part in parts)
            combining = _Combining(
                kernel,
                halves.tiling,
                halves.depth,
                "float32",
                table,
                (one, other),
                factor.cast("float32"),
            )
            ahead = Ahead(table, 4 * (number + 1) * quarter + product * share, share)
            for tile in halves.tiles(Panel(number, combined, 0, ahead), tiles):
                for _ in code.when(dims.equal(product, len(_LEFT) - 1)):
                    self.prefetch_pairs(tile)
                is_first = dims.equal(tile.place, 0)
                for condition, multiplier in ((is_first, combining), (1 - is_first, halves)):
                    for _ in code.when(condition):
                        self.multiply_tile(multiplier, tile, product, first)

    def prefetch_pairs(self, tile: Tile) -> None:
        rows = [2 * pair + at for pair in tile.rows for at in range(2)]
        for side in range(2):
            panel = replace(tile.panel, number=2 * tile.panel.number + side)
            self.prefetch_results((), (), replace(tile, panel=panel, rows=rows))

    def multiply_tile(self, multiplier: Multiplier, tile: Tile, product: Dim, first: Dim) -> None:
        def left(pair: Dim, step: Index) -> Value:
            return self.kernel.read(self.node.inputs[-1], (product, pair, *step))

        sums = multiplier.sums(tile, [functools.partial(left, pair) for pair in tile.rows])
        for pair, vectors in zip(tile.rows, sums, strict=True):
            for column, vector in zip(tile.columns, vectors, strict=True):
                self.products.store(self.address(pair - first, product, column), vector)

    def address(self, slot: Dim, product: Dim, column: Dim) -> Dim:
        return (slot * len(_LEFT) + product) * self.tiling.width + column

    def finish(self, number: Dim, pair: Dim, slot: Dim) -> None:
        code, tiling = self.code, self.tiling
        columns = tiling.vector_columns(code, tiling.width)
        products = [
            [self.products.load(self.address(slot, p, c)) for p in range(len(_LEFT))]
            for c in columns
        ]
        panels = [2 * number + side for side in range(2)]
        places, biases = (
            list(itertools.product(panels, columns)),
            {p: self.bias((), p) for p in panels},
        )
        for at, row in enumerate(_pair_of_rows(pair, self.rows)):
            scale = self.kernel.read(self.node.inputs[-1], (at, pair, self.halves.depth[0]))
            cells = [
                Cell(scaled_sum(_RESULT[2 * at + side], seven) * scale)
                for side in range(2)
                for seven in products
            ]
            for _ in code.seldom(~scale.equals(scale)):
                for cell, place in zip(cells, places, strict=True):
                    cell.set(self.plain_sum(row, *place))
            results = []
            for cell, (panel, column) in zip(cells, places, strict=True):
                bias = biases[panel]
                value = cell.get() + bias(column) if bias else cell.get()
                results.append(((*row, panel * tiling.width + column), value))
            self.kernel.finish(self.node, results)

    def plain_sum(self, row: Index, number: Dim, column: Dim) -> Value:
        panel, total = self.stored_panel((), number), Cell(self.multiplier.zero())
        for step in self.code.loop(self.depth[0]):
            weights = panel.memory.load(panel.start + step * self.tiling.width + column)
            total.set(self.left((), row, (step,)).fma(weights, total.get()))
        return total.get()
