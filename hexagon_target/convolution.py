"""Brings each operator that has weights to the form of a plain convolution."""

import math
from dataclasses import replace

import numpy as np

from xnnc.hexagon_target import dense, depthwise
from xnnc.hexagon_target.fixed_point import Output
from xnnc.hexagon_target.launches import pad_to, shape_of
from xnnc.hexagon_target.products import Product
from xnnc.ir import ops
from xnnc.ir.dtypes import FLOAT32
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.ops.quantized import Hybrid, Operand, Quantized


def _conv(product: Product, _: Tensor) -> Tensor:
    if product.output and product.attrs["groups"] > 1 and product.weights.shape[-1] == 1:
        return depthwise.convolve(product, product.output)
    return dense.convolve(product, "conv")


def _matmul(product: Product, result: Tensor) -> Tensor:
    x = product.x.tensor
    line = ops.view(x, (1, x.size // product.depth, product.depth))
    attrs = {"groups": 1, "strides": (1,), "dilations": (1,), "pads": ((0, 0),)}
    product = replace(
        product, x=replace(product.x, tensor=line), weights=product.weights[:, None], attrs=attrs
    )
    return ops.view(dense.convolve(product, "matmul"), result.shape)


def _conv_transpose(product: Product, result: Tensor) -> Tensor:
    """The outputs at each offset within a stride (a phase) are channels of one convolution."""
    attrs, groups, strides = product.attrs, product.attrs["groups"], product.attrs["strides"]
    spatial, per_group = len(strides), len(product.weights) // groups
    spans = [(n - 1) * d + 1 for n, d in zip(product.window, attrs["dilations"], strict=True)]
    weights = np.zeros((len(product.weights), *spans, product.weights.shape[-1]), np.int16)
    weights[:, *(slice(None, None, d) for d in attrs["dilations"])] = product.weights
    taps, pads, starts = [], [], []
    for axis, stride in enumerate(strides, 1):
        weights = pad_to(weights, axis, stride)
        count, before = weights.shape[axis] // stride, attrs["pads"][axis - 1][0]
        early = max(-(before // stride), 0)
        needed = math.ceil((before + shape_of(result)[axis]) / stride)
        taps.append(count)
        pads.append((count - 1 + early, max(needed - shape_of(product.x.tensor)[axis], 0)))
        starts.append(before + early * stride)
    split = [length for lengths in zip(taps, strides, strict=True) for length in lengths]
    tap_axes, phase_axes = range(2, 2 + 2 * spatial, 2), range(3, 2 + 2 * spatial, 2)
    weights = np.flip(weights.reshape(groups, per_group, *split, -1), tuple(tap_axes))
    weights = weights.transpose(0, *phase_axes, 1, *tap_axes, -1)
    scales, bias = (
        np.tile(row.reshape(groups, -1), math.prod(strides)).ravel()
        for row in (product.scales, product.bias)
    )
    ones = (1,) * spatial
    attrs = {"groups": groups, "strides": ones, "dilations": ones, "pads": pads}
    weights = weights.reshape(len(scales), *taps, -1)
    phases = _conv(replace(product, weights=weights, scales=scales, bias=bias, attrs=attrs), result)
    batch, *counts, _ = phases.shape
    phases = ops.view(phases, (batch, *counts, groups, *strides, per_group))
    interleaved = [axis for i in range(1, 1 + spatial) for axis in (i, i + spatial + 1)]
    phases = ops.transpose(phases, (0, *interleaved, spatial + 1, phases.rank - 1))
    lengths = [count * stride for count, stride in zip(counts, strides, strict=True)]
    whole = ops.view(phases, (batch, *lengths, groups * per_group))
    return ops.strided_slice(whole, (0, *starts, 0), (1,) * result.rank, result.shape)


_FORMS = {"conv": _conv, "matmul": _matmul, "conv_transpose": _conv_transpose}


def weighted(view: Quantized) -> Tensor:
    product = Product.of(view.operands[0], view, Output.of(view))
    return _FORMS[view.core.op](product, view.core.output)


def with_float_result(x: Operand, view: Hybrid) -> Tensor:
    """HVX leaves the sums, and the scalar unit turns them into floats."""
    product = Product.of(x, view, None)
    sums = ops.cast(_FORMS[view.core.op](product, view.core.output), FLOAT32)
    return sums * constant(product.scales, FLOAT32) + constant(product.bias, FLOAT32)
