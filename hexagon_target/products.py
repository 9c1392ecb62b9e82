"""Convolutions and matrix products in one form: integer weights, and how to finish their sums."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xnnc.hexagon_target.fixed_point import INT32_MAX, Output, rescale, split_ratio
from xnnc.hexagon_target.launches import Declined
from xnnc.ir.graph import Array
from xnnc.ir.ops.quantized import Operand, Quantized
from xnnc.passes.loops.tir import Value

_LARGEST_BIAS = 2**30  # The other half of a word's range is for the products.


@dataclass(frozen=True)
class Product:
    """A convolution of [N, *spatial, C] with `weights` [O, *window, C / groups]."""

    x: Operand
    weights: Array  # Less their zero points.
    scales: Array  # What a unit of each channel's sum is worth.
    bias: Array  # Real.
    output: Output | None  # None to keep the sums, without the bias.
    attrs: Mapping[str, Any]  # Those of `ops.conv`.
    macs: int

    @classmethod
    def of(cls, quantized: Quantized, macs: int) -> Self:
        """Read a node's operands. Those of a matmul or a conv_transpose have yet to be arranged."""
        weights, is_matmul = quantized.weights, quantized.core.op == "matmul"
        if weights is None or (is_matmul and weights.values.ndim != 2):
            raise Declined("its weights are not one constant quantized tensor")
        scales = weights.channel_scales(1 if is_matmul else 0)
        if scales is None or not (scales >= 0).all():
            raise Declined("its weights need one scale for each output channel, none negative")
        (x,), centred = quantized.operands, weights.centred()
        centred = centred.T if is_matmul else centred
        if np.abs(centred).reshape(len(centred), -1).sum(1).max() * 255 >= _LARGEST_BIAS:
            raise Declined("its sums could overflow 32 bits")
        bias = np.zeros(len(scales)) if quantized.bias is None else quantized.bias.astype(float)
        if not np.isfinite(bias).all():
            raise Declined("its bias is not finite")
        output = Output.of(quantized) if quantized.result else None
        scales = scales.astype(float) * x.grid.scale
        return cls(x, centred, scales, bias, output, quantized.core.attrs, macs)

    @property
    def window(self) -> tuple[int, ...]:
        return self.weights.shape[1:-1]

    @property
    def depth(self) -> int:
        return math.prod(self.weights.shape[1:])


class Epilogue:
    """For each channel: the word that its sum starts from, and those that `finish` needs."""

    def __init__(self, product: Product, zero_point_term: Array) -> None:
        rows, self._has_late_bias = [zero_point_term], False
        if product.output:
            step = product.output.grid.scale
            units = np.maximum(product.scales, step / INT32_MAX / 2)
            # What a sum cannot hold, in range or in precision, is added after it is scaled.
            early = np.rint(product.bias / units)
            fits = (abs(early) < _LARGEST_BIAS) & (abs(early * units - product.bias) < step / 4)
            late = np.where(fits, 0, np.rint(product.bias / step))
            early = np.rint((product.bias - late * step) / units)
            early = np.clip(early, -_LARGEST_BIAS, _LARGEST_BIAS).astype(np.int64)
            rows = [zero_point_term + early, *split_ratio(units / step)]
            if late.any():
                rows.append(np.clip(late, -_LARGEST_BIAS // 4, _LARGEST_BIAS // 4))
                self._has_late_bias = True
        self.rows = np.array(rows, np.int64).astype(np.int32)  # Wrapping cancels in the sum.

    def finish(self, total: Value, *operands: Value) -> Value:
        """Return a sum in steps of the result. `operands` are the rows after the first."""
        if self._has_late_bias:
            return rescale(total, *operands[:-1]) + operands[-1]
        return rescale(total, *operands)
