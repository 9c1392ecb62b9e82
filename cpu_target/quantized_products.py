"""Products whose weights are small integers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xnnc.cpu_target.matmul import Product
from xnnc.cpu_target.multiplier import Multiplier, Panel
from xnnc.cpu_target.tiles import Tiling
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT32, INT32, UINT8
from xnnc.ir.graph import Array
from xnnc.ir.ops.quantized import NIBBLES
from xnnc.passes.loops.kernel import Index, ravel
from xnnc.passes.loops.storage import Memory
from xnnc.passes.loops.tir import Value

# By the number of sums. It adds two int16 products into each int32, so it never saturates.
_PAIR_PRODUCTS = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}


@dataclass(frozen=True)
class _PairMultiplier(Multiplier):
    """A step is two neighbours along the depth, held as the halves of an int32."""

    zero_points: Callable[[Panel, Dim], Value] | None = None

    @property
    def panel_size(self) -> Dim:
        return 2 * super().panel_size

    def right_vector(self, panel: Panel, step: Dim, first_column: int) -> Value:
        halves = 2 * first_column + self.kernel.code.lane(2 * self.tiling.lanes)
        weights = panel.memory.load(panel.start + 2 * step * self.tiling.width + halves).cast(
            "int16"
        )
        return weights - self.zero_points(panel, halves) if self.zero_points else weights

    def add_product(self, left: Value, right: Value, total: Value) -> Value:
        halves, code = left.reinterpret("int16", right.lanes), self.kernel.code
        if self.kernel.machine.arch == "x86_64":
            name = _PAIR_PRODUCTS[total.lanes]
            return total + code.intrinsic(name, halves, right, result=("int32", total.lanes))
        products = halves.cast("int32") * right.cast("int32")
        return sum((products.pick(range(half, right.lanes, 2)) for half in (0, 1)), total)


class IntegerProduct(Product):
    """int16 activations times int8 weights less their zero points, which are the third operand."""

    def make_multiplier(self, rows: Dim) -> Multiplier:
        self.depth = (*self.depth[:-1], self.depth[-1] // 2)
        tiling = Tiling.choose(self.kernel, INT32, rows, self.columns, spare=1)
        has_zero_points = self.node.inputs[2].array.any()
        lookup = self.zero_points if has_zero_points else None
        return _PairMultiplier(self.kernel, tiling, self.depth, "int32", lookup)

    def left(self, batch: Index, row: Index, step: Index) -> Value:
        pair = self.read_left(batch, row, (*step[:-1], 2 * step[-1] + self.code.lane(2)))
        return pair.spread(2).reinterpret("int32", 1)

    def paired(self, matrices: Array) -> Array:
        """Pack [..., depth, columns] as [..., panels, pairs, width, 2]."""
        panels = self.tiling.pack(matrices)
        return panels.reshape(*panels.shape[:-2], -1, 2, self.tiling.width).swapaxes(-1, -2)

    @functools.cached_property
    def table(self) -> Memory:
        return self.kernel.table(self.paired(self.as_matrices(self.node.inputs[1].array)))

    def zero_points(self, panel: Panel, halves: Dim) -> Value:
        per_group = self.node.inputs[2].array.reshape(-1, 1, int(self.columns)).repeat(2, 1)
        table = self.code.once(self, lambda: self.kernel.table(self.paired(per_group)))
        return table.load(dims.floordiv(panel.start, dims.product(self.depth)) + halves)

    def bias(self, batch: Index, panel: Dim) -> None:
        return None


class DecodingProduct(Product):
    """Float activations times integer weights, whose scales and zero points follow them."""

    table = None

    def bias(self, batch: Index, panel: Dim) -> None:
        return None

    @functools.cached_property
    def tables(self) -> tuple[Memory, Memory, Memory]:
        """The weights as unsigned bytes, 4-bit ones two steps to a byte; scales; zero points."""
        values, scale, zero_point = (tensor.array for tensor in self.node.inputs[1:])
        lowest = -(2 ** (3 if values.dtype in NIBBLES else 7)) * values.dtype.name.startswith("int")

        def unsigned(array: Array) -> Array:
            return (array.astype(np.int16) - lowest).astype(UINT8)

        def panels(array: Array) -> Array:
            full = (
                (len(values), *array.shape[1:]) if self.is_conv else (len(array), values.shape[1])
            )
            return self.tiling.pack(self.as_matrices(np.broadcast_to(array, full)))

        steps = panels(unsigned(values))
        if values.dtype in NIBBLES:
            odd = np.zeros_like(steps[..., ::2, :])
            odd[..., : steps.shape[-2] // 2, :] = steps[..., 1::2, :]
            steps = steps[..., ::2, :] | odd << 4
        table = self.kernel.table
        return table(steps), table(panels(scale)), table(panels(unsigned(zero_point)))

    def right(self, batch: Index, panel: Dim, step: Index, column: Dim) -> Value:
        steps, scales, zero_points = self.tables
        tiling, at, depth = self.tiling, ravel(step, self.depth), dims.product(self.depth)
        panel += batch[0] * tiling.panels if self.is_conv else 0
        if self.node.inputs[1].dtype in NIBBLES:
            pair = steps.load((panel * dims.ceildiv(depth, 2) + at // 2) * tiling.width + column)
            value = (pair.cast("int32") >> self.code.integer(4 * (at % 2)).cast("int32")) & 15
        else:
            value = steps.load((panel * depth + at) * tiling.width + column).cast("int32")
        size = self.node.attrs["block"]
        block = (
            panel * dims.ceildiv(self.depth[-1], size) + step[-1] // size
        ) * tiling.width + column
        return (value - zero_points.load(block).cast("int32")).cast(FLOAT32.name) * scales.load(
            block
        )
