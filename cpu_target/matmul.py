"""Matrix products, and convolutions as matrix products whose rows are windows of the input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xnnc.cpu_target.tiles import Sums, Tiling, multiply, prefetch_share
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Shape
from xnnc.ir.dtypes import working_type
from xnnc.ir.graph import Array, Node
from xnnc.passes.loops.kernel import Index, Kernel, Work, broadcast_index, ravel, typical, unravel
from xnnc.passes.loops.pointwise import COSTLY
from xnnc.passes.loops.storage import Memory, register_type
from xnnc.passes.loops.tir import Cell, Value

_SMALL_BLOCK = 16 * 1024  # Bytes of the left operand that stay in the first-level cache,
_LARGE_BLOCK = 256 * 1024  # and in the second.


@dataclass(frozen=True)
class _Product:
    """For each index in `batch`, a [rows, depth] by [depth, columns] product. Rows and depth are grids."""

    batch: Shape
    rows: Shape
    depth: Shape
    columns: Dim
    left: Callable[[Index, Index, Index], Value]  # Of batch, row and step.
    right: Callable[[Index, Index, Dim], Value]  # Of batch, step and column.
    constant_right: Array | None  # [*batch or ones, depth, columns], if it is known.
    position: Callable[
        [Index, Index, Dim], Index
    ]  # In the node's result, of batch, row and column.


def _matmul_product(kernel: Kernel, node: Node) -> _Product:
    a, b = node.inputs[:2]
    split = b.rank - 2  # One matrix on the right serves all rows, whatever their leading axes.
    return _Product(
        node.output.shape[:split],
        node.output.shape[split:-1],
        a.shape[-1:],
        b.shape[-1],
        lambda batch, row, step: kernel.read(a, (*batch, *row, *step)),
        lambda batch, step, column: kernel.read(b, (*batch, *step, column)),
        b.data,
        lambda batch, row, column: (*batch, *row, column),
    )


def _conv_product(kernel: Kernel, node: Node) -> _Product:
    """The input is already padded."""
    (x, weights, *_), attrs = node.inputs, node.attrs
    groups, depth = attrs["groups"], weights.shape[1:]
    columns = weights.shape[0] // groups

    def left(group: Index, row: Index, step: Index) -> Value:
        geometry = zip(row[1:], attrs["strides"], step, attrs["dilations"], strict=False)
        pixel = (at * stride + tap * dilation for at, stride, tap, dilation in geometry)
        return kernel.read(x, (row[0], *pixel, group[0] * depth[-1] + step[-1]))

    return _Product(
        (groups,),
        node.output.shape[:-1],
        depth,
        columns,
        left,
        lambda group, step, column: kernel.read(weights, (group[0] * columns + column, *step)),
        weights.array.reshape(groups, columns, -1).swapaxes(1, 2) if weights.is_constant else None,
        lambda group, row, column: (*row, group[0] * columns + column),
    )


class _Multiplier:
    def __init__(self, kernel: Kernel, node: Node, product: _Product) -> None:
        self.kernel, self.code, self.node, self.product = kernel, kernel.code, node, product
        self.dtype = working_type(node.output.dtype)
        self.depth = dims.product(product.depth)
        self.tiling = Tiling.choose(kernel, self.dtype, dims.product(product.rows), product.columns)
        self.panel_size = self.depth * self.tiling.width
        self.right_bytes = typical(self.depth * product.columns) * self.dtype.itemsize

    def generate(self) -> Work:
        kernel, product, tiling = self.kernel, self.product, self.tiling
        block = self.tiles_per_block()
        blocks = dims.ceildiv(tiling.tiles, block)
        if product.constant_right is not None:
            # A block of rows stays in cache while every panel passes over it.
            panels = kernel.table(tiling.pack(product.constant_right))
            matrices = product.constant_right.shape[:-2]
            for *batch, row_block, panel in kernel.tasks(*product.batch, blocks, tiling.panels):
                matrix = ravel(broadcast_index(batch, matrices), matrices)
                start = (matrix * tiling.panels + panel) * self.panel_size
                self.block(tuple(batch), row_block * block, block, panel, panels, start)
        else:
            # A panel is packed once, and then serves every block of rows.
            panels, packed = (
                kernel.scratch(self.panel_size, self.dtype),
                Cell(self.code.integer(-1)),
            )
            for *batch, panel, row_block in kernel.tasks(*product.batch, tiling.panels, blocks):
                wanted = self.code.integer(ravel((*batch, panel), (*product.batch, tiling.panels)))
                for _ in self.code.when(~packed.get().equals(wanted)):
                    self.pack(tuple(batch), panel, panels)
                    packed.set(wanted)
                self.block(tuple(batch), row_block * block, block, panel, panels, 0)
        count = dims.product(product.batch) * tiling.panels
        steps = tiling.tiles * (self.depth + 2 * kernel.cycles_per_vector)
        return Work(count * blocks, count * steps * max(tiling.height * tiling.vectors // 2, 4))

    def tiles_per_block(self) -> int:
        tiling = self.tiling
        budget = _SMALL_BLOCK if self.right_bytes <= _LARGE_BLOCK else _LARGE_BLOCK
        most = max(budget // (tiling.height * typical(self.depth) * self.dtype.itemsize), 1)
        if self.right_bytes > _LARGE_BLOCK:  # A panel from further away must be worth its trip.
            most = max(most, 16)
        tiles = typical(tiling.tiles)
        return -(-tiles // -(-tiles // most)) if dims.is_static(tiling.tiles) else most

    def pack(self, batch: Index, panel: Dim, panels: Memory) -> None:
        code, tiling, product = self.code, self.tiling, self.product
        for width in tiling.panel_widths(code, panel):
            for step in code.grid(product.depth):
                start = ravel(step, product.depth) * tiling.width
                for column in tiling.vector_columns(code, width) if width != tiling.width else ():
                    panels.store(start + column, self.zero())
                for column, _ in code.vector_loop(width, tiling.lanes):
                    panels.store(
                        start + column, product.right(batch, step, panel * tiling.width + column)
                    )

    def zero(self) -> Value:
        return self.code.constant(0, register_type(self.dtype)).spread(self.tiling.lanes)

    def block(
        self, batch: Index, first: Dim, count: int, panel: Dim, panels: Memory, start: Dim
    ) -> None:
        code, tiling, product = self.code, self.tiling, self.product
        streams = product.constant_right is not None and self.right_bytes > 2 * _SMALL_BLOCK
        for width in tiling.panel_widths(code, panel):
            columns = tiling.vector_columns(code, width)
            bias = self.bias(batch, panel, len(columns))
            for tile, flat_rows in tiling.row_tiles(
                code, first, dims.minimum(first + count, tiling.tiles)
            ):
                rows = [unravel(row, product.rows) for row in flat_rows]
                for row in rows:  # Divides here, and not at every step.
                    code.integer(dims.total(row[:-1]) + flat_rows[-1])

                def right(
                    step: Index, tile: Dim = tile, columns: list[Dim] = columns
                ) -> list[Value]:
                    at = ravel(step, product.depth)
                    if streams:
                        size, at_tile = self.panel_size, (tile - first) * self.depth + at
                        prefetch_share(panels, start + size, size, at_tile, count * self.depth)
                    return [panels.load(start + at * tiling.width + column) for column in columns]

                def left(row: int, step: Index, rows: list[Index] = rows) -> Value:
                    return product.left(batch, rows[row], step)

                sums = multiply(code, [bias] * len(rows), product.depth, left, right)
                self.finish(sums, batch, flat_rows, panel * tiling.width, width)

    def bias(self, batch: Index, panel: Dim, count: int) -> list[Value]:
        """Return the vectors that a tile's sums start from."""
        if len(self.node.inputs) < 3:
            return [self.zero()] * count
        tiling, values = self.tiling, self.node.inputs[2].array
        table = self.code.once(
            "bias", lambda: self.kernel.table(tiling.pack(values.reshape(-1, 1, tiling.columns)))
        )
        group = batch[0] if self.node.op == "conv" else 0
        start = (group * tiling.panels + panel) * tiling.width
        return [
            table.load(start + column)
            for column in tiling.vector_columns(self.code, count * tiling.lanes)
        ]

    def finish(self, sums: Sums, batch: Index, rows: Sequence[Dim], first: Dim, width: Dim) -> None:
        kernel, code, tiling, product = self.kernel, self.code, self.tiling, self.product

        def store(row: Dim, column: Dim, value: Value) -> None:
            position = product.position(batch, unravel(row, product.rows), first + column)
            kernel.finish(self.node, position, value)

        nodes = kernel.body.nodes
        if isinstance(width, int) and len(nodes) <= 6 and not any(n.op in COSTLY for n in nodes):
            for row, vectors in zip(rows, sums, strict=True):
                for start, vector in zip(range(0, width, tiling.lanes), vectors, strict=True):
                    lanes = min(tiling.lanes, width - start)
                    store(row, start + code.lane(lanes), vector.pick(range(lanes)))
            return
        # A long epilogue would spill the sums anyway, and is compiled only once in a loop.
        spill = code.stack_buffer(len(rows) * tiling.width, register_type(self.dtype))
        for row, vectors in enumerate(sums):
            for column, vector in zip(tiling.vector_columns(code, width), vectors, strict=True):
                spill.store(row * tiling.width + column, vector)
        for row in code.loop(len(rows) if dims.is_static(tiling.rows) else rows[-1] - rows[0] + 1):
            for column, _ in code.vector_loop(width, tiling.width):
                store(rows[0] + row, column, spill.load(row * tiling.width + column))


def generate_matmul(kernel: Kernel, node: Node) -> Work:
    return _Multiplier(kernel, node, _matmul_product(kernel, node)).generate()


def generate_conv(kernel: Kernel, node: Node) -> Work:
    return _Multiplier(kernel, node, _conv_product(kernel, node)).generate()
