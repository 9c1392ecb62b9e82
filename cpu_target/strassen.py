"""One level of Strassen's algorithm for large matrix products: 7 half-size products in place of 8.

It adds rows to rows and columns to columns, so each is first scaled, exactly, to about 1: a small
one then loses no more to rounding than a large one. Weights keep their size in the file, and are
combined a panel at a time. A result that is not finite is computed again plainly.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xnnc.cpu_target.multiplier import Ahead, Multiplier, Panel
from xnnc.cpu_target.reduction import fold_lanes
from xnnc.cpu_target.tiles import Tiling
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT32
from xnnc.ir.graph import Node
from xnnc.passes.loops.functions import absolute, at_least, at_most
from xnnc.passes.loops.kernel import Index, Kernel, Work, unravel
from xnnc.passes.loops.tir import Cell, Value

# The factors of the quarters 11, 12, 21 and 22 in each product's operands, and of the products in
# each quarter of the result.
_LEFT = (
    (1, 0, 0, 1),
    (0, 0, 1, 1),
    (1, 0, 0, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (-1, 0, 1, 0),
    (0, 1, 0, -1),
)
_RIGHT = (
    (1, 0, 0, 1),
    (1, 0, 0, 0),
    (0, 1, 0, -1),
    (-1, 0, 1, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (0, 0, 1, 1),
)
_RESULT = (
    (1, 0, 0, 1, -1, 0, 1),
    (0, 0, 1, 0, 1, 0, 0),
    (0, 1, 0, 1, 0, 0, 0),
    (1, -1, 1, 0, 0, 1, 0),
)

# The additions cost about this many multiply-adds for each element of each of the three matrices.
_ELEMENT_COST = 8
_MOST_TILES = 24  # In a block of rows.
_SKEW = 16  # Elements between rows, so that they fall into different cache sets.


def pays(rows: Dim, depth: Dim, columns: Dim) -> bool:
    """Say whether the eighth that is saved is clearly more than the additions cost."""
    if not (isinstance(rows, int) and isinstance(depth, int) and isinstance(columns, int)):
        return False
    is_even = depth % 32 == 0 and columns % 128 == 0  # Halves are whole vectors on any machine.
    return is_even and _ELEMENT_COST * (1 / rows + 1 / depth + 1 / columns) < 1 / 8


def _signed_sum(factors: Sequence[int], value: Callable[[int], Value]) -> Value:
    first, *others = sorted((at for at, f in enumerate(factors) if f), key=lambda at: -factors[at])
    total = value(first)
    for at in others:
        total = total + value(at) if factors[at] > 0 else total - value(at)
    return total


class _Strassen:
    def __init__(self, kernel: Kernel, node: Node) -> None:
        self.kernel, self.code, self.node = kernel, kernel.code, node
        weights, self.rows = node.inputs[1].array, node.output.shape[:-1]
        (depth, columns), self.count = node.inputs[1].shape, dims.product(self.rows)
        self.half_rows, self.half_depth = dims.ceildiv(self.count, 2), depth // 2
        self.tiling = tiling = Tiling.choose(
            kernel, FLOAT32, self.half_rows, columns // 2, whole=True
        )
        self.multiplier = Multiplier(kernel, tiling, (self.half_depth,), "float32")
        self.block = tiling.even_block(_MOST_TILES)
        self.slots, self.stride = self.block * tiling.height, self.half_depth + _SKEW
        largest = np.abs(weights).max(axis=0)
        scales = np.ldexp(np.float32(1), np.clip(np.frexp(largest)[1], -100, 100))
        # Neighbouring panels are a pair of halves: [pair, side, step, column].
        self.weights = kernel.table(tiling.pack(weights / scales))
        self.column_scales = kernel.table(np.where(largest == 0, np.float32(0), scales))
        self.lefts = kernel.scratch(len(_LEFT) * self.slots * self.stride, FLOAT32)
        self.row_scales = kernel.scratch(2 * self.slots, FLOAT32)
        self.right = kernel.scratch(self.multiplier.panel_size, FLOAT32)
        self.products = kernel.scratch(self.slots * len(_LEFT) * tiling.width, FLOAT32)

    def generate(self) -> Work:
        kernel, code, tiling = self.kernel, self.code, self.tiling
        blocks, combined = dims.ceildiv(tiling.tiles, self.block), Cell(code.integer(-1))
        for block, pair in kernel.tasks(blocks, tiling.panels):
            tiles = tiling.block(block, self.block)
            first, stop = (kernel.pin(tiling.first_row(tile)) for tile in tiles)
            for _ in combined.on_change(block):
                for row in code.loop(stop, first):
                    self.combine_rows(row, row - first)
            for product in code.loop(len(_RIGHT)):
                self.combine_weights(pair, product)
                self.multiply(pair, product, tiles, first)
            for row in code.loop(stop, first):
                self.finish(row, row - first, pair)
        return Work(blocks * tiling.panels, self.node.attrs["macs"] // (2 * tiling.lanes))

    def row_of(self, row: Dim, half: Dim) -> Index:
        """With an odd number of rows, the middle one is in both halves."""
        return unravel(row + half * (self.count - self.half_rows), self.rows)

    def left(self, row: Dim, half: Dim, step: Dim) -> Value:
        return self.kernel.read(self.node.inputs[0], (*self.row_of(row, half), step))

    def weight_address(self, pair: Dim, side: Dim, step: Dim, column: Dim) -> Dim:
        return ((2 * pair + side) * 2 * self.half_depth + step) * self.tiling.width + column

    def combine_rows(self, row: Dim, slot: Dim) -> None:
        code, lanes, inverses = self.code, self.tiling.lanes, []
        for half in (0, 1):
            largest = Cell(code.constant(0, "float32").spread(2 * lanes))
            for step, _ in code.vector_loop(2 * self.half_depth, 2 * lanes):
                largest.set(at_least(largest.get(), absolute(self.left(row, half, step))))
            size = fold_lanes(largest.get(), at_least)
            bounded = at_most(at_least(size, 2.0**-100), 2.0**100)
            scale = (bounded.reinterpret("int32") & 0x7F800000).reinterpret("float32")
            self.row_scales.store(2 * slot + half, size.equals(0).select(0, scale))
            inverses.append(1 / scale)
        for step, _ in code.vector_loop(self.half_depth, lanes):
            quarters = [
                self.left(row, half, side * self.half_depth + step) * inverses[half]
                for half in (0, 1)
                for side in (0, 1)
            ]
            for product, factors in enumerate(_LEFT):
                address = (product * self.slots + slot) * self.stride + step
                self.lefts.store(address, _signed_sum(factors, quarters.__getitem__))

    def combine_weights(self, pair: Dim, product: Dim) -> None:
        code, tiling = self.code, self.tiling
        for number, factors in enumerate(_RIGHT):
            for _ in code.when(dims.equal(product, number)):
                for at, _ in code.vector_loop(self.multiplier.panel_size, tiling.width):

                    def quarter(which: int, at: Dim = at) -> Value:
                        step = which // 2 * self.half_depth
                        return self.weights.load(self.weight_address(pair, which % 2, step, at))

                    self.right.store(at, _signed_sum(factors, quarter))

    def multiply(self, pair: Dim, product: Dim, tiles: tuple[Dim, Dim], first: Dim) -> None:
        width = self.tiling.width

        def left(row: Dim) -> Callable[[Index], Value]:
            start = (product * self.slots + row - first) * self.stride
            return lambda step: self.lefts.load(start + step[0])

        def keep(row: Dim, column: Dim, value: Value) -> None:
            self.products.store(((row - first) * len(_LEFT) + product) * width + column, value)

        share = dims.ceildiv(4 * self.multiplier.panel_size, len(_RIGHT))
        ahead = Ahead(self.weights, self.weight_address(pair + 1, 0, 0, product * share), share)
        self.multiplier.run(Panel(0, self.right, 0, ahead), tiles, left, keep)

    def finish(self, row: Dim, slot: Dim, pair: Dim) -> None:
        kernel, code, width = self.kernel, self.code, self.tiling.width
        lane = code.lane(width)
        products = [
            self.products.load((slot * len(_LEFT) + at) * width + lane) for at in range(len(_LEFT))
        ]
        quarters = [_signed_sum(factors, products.__getitem__) for factors in _RESULT]
        stack = code.stack_buffer(4 * width, "float32")
        for at, value in enumerate(quarters):
            stack.store(at * width + lane, value * self.row_scales.load(2 * slot + at // 2))
        nothing = (quarters[0] + quarters[3]) * 0  # Every product is in one of these.
        for _ in code.when((~nothing.equals(nothing)).any()):
            for half, side in code.grid((2, 2)):
                total = Cell(code.constant(0, "float32").spread(width))
                for step in code.loop(2 * self.half_depth):
                    weights = self.weights.load(self.weight_address(pair, side, step, lane))
                    total.set(self.left(row, half, step).fma(weights, total.get()))
                stack.store((2 * half + side) * width + lane, total.get())
        # The middle row of an odd number is stored once, so that no two threads write it.
        has_partner = dims.less(self.half_rows - 1, row + self.count - self.half_rows)
        for half, side in code.grid((1 + has_partner, 2)):
            column = (2 * pair + side) * width + lane
            bias = kernel.read(self.node.inputs[2], [column]) if self.node.inputs[2:] else -0.0
            value = stack.load((2 * half + side) * width + lane).fma(
                self.column_scales.load(column), bias
            )
            kernel.finish(self.node, (*self.row_of(row, half), column), value)


def generate_strassen(kernel: Kernel, node: Node) -> Work:
    return _Strassen(kernel, node).generate()
