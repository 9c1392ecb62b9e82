"""The standard quantized operators, as plain and exact arithmetic."""

from typing import Any

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, UINT8
from xnnc.ir.graph import DType, Tensor
from xnnc.relay_frontend.arguments import Table, along, scalar, widen
from xnnc.relay_frontend.converters import convolution, linear
from xnnc.relay_frontend.converters.narrow_types import convert, integer_info, is_integer
from xnnc.relay_frontend.tensors import dtype_of


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Make a scale or zero point broadcast to `x`: per tensor, per axis or per block."""
    if parameter.size == 1:
        return scalar(parameter)
    axis = ops.axis_of(axis, x.rank)
    length = x.shape[axis]
    if block_size <= 0:
        return along(ops.reshape(parameter, [length]), axis, x.rank)
    blocks = ops.broadcast(parameter, ops.with_dim(x.shape, axis, dims.ceildiv(length, block_size)))
    return ops.take(blocks, ops.iota(length) / block_size, axis=axis)


def _saturate(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Round floats to a quantized integer type. `zero` is a float too."""
    info, rounded = integer_info(dtype), ops.apply("round", steps)
    if info.bits > 16:  # float32 cannot hold the type's limits.
        rounded = ops.cast(rounded, FLOAT64)
    shifted = rounded if zero is None else rounded + ops.cast(zero, rounded.dtype)
    return convert(ops.apply("clamp", shifted, low=info.min, high=info.max), dtype)


def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    dtype = (
        dtype_of(output_dtype)
        if output_dtype
        else UINT8
        if zero_point is None
        else zero_point.dtype
    )
    if zero_point is not None and zero_point.dtype != dtype:
        raise Unsupported(f"output_dtype is {dtype.name}, but the zero point is {zero_point}")
    exact = dtype_of(precision) if precision else scale.dtype if scale.dtype in FLOATS else FLOAT32
    steps = widen(ops.cast(x, exact) / _spread(convert(scale, exact), x, axis, block_size))
    zero = (
        None
        if zero_point is None
        else _spread(convert(zero_point, steps.dtype), x, axis, block_size)
    )
    if is_integer(dtype):
        return _saturate(steps, zero, dtype)
    return convert(steps if zero is None else steps + zero, dtype, saturate=bool(saturate))


def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    steps = convert(x, FLOAT32)
    if zero_point is not None:
        steps -= _spread(convert(zero_point, FLOAT32), x, axis, block_size)
    return convert(steps * _spread(convert(scale, FLOAT32), x, axis, block_size), dtype)


def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (
        ops.apply(f"{kind}imum", scalar(ops.reduce(x, kind=kind, axes=range(x.rank))), 0)
        for kind in ("min", "max")
    )
    scale = ops.where(ops.apply("equal", low, high), 1, (high - low) / 255)
    zero_point = _saturate(-low / scale, None, UINT8)
    return _saturate(x / scale, zero_point, UINT8), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """Subtract a zero point that broadcasts, in the type that sums are taken in."""
    dtype = INT32 if is_integer(x.dtype) else FLOAT32
    return (
        convert(x, dtype) if zero_point is None else convert(x, dtype) - convert(zero_point, dtype)
    )


def _per_row(parameter: Tensor) -> Tensor:
    """Shape a parameter of a product's left operand. A vector has one value for each row."""
    if parameter.size == 1:
        return scalar(parameter)
    return ops.unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def _per_column(parameter: Tensor) -> Tensor:
    return scalar(parameter) if parameter.size == 1 else parameter


def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a = _centred(a, None if a_zero is None else _per_row(a_zero))
    b = _centred(b, None if b_zero is None else _per_column(b_zero))
    common = a.dtype if a.dtype == b.dtype else FLOAT32
    return linear.matmul(ops.cast(a, common), ops.cast(b, common))


def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    x = _centred(x, None if x_zero is None else scalar(x_zero))
    weights = _centred(weights, None if w_zero is None else _spread(w_zero, weights, 0))
    return convolution.conv(x, weights, bias, **window)


def _requantize(
    sums: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    steps = ops.cast(sums, FLOAT32) * (widen(a_scale) * widen(b_scale) / widen(scale))
    if is_integer(zero.dtype):
        return _saturate(steps, zero, zero.dtype)
    return convert(steps + convert(zero, FLOAT32), zero.dtype)


def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    return _requantize(
        sums, _per_row(a_scale), _per_column(b_scale), _per_row(scale), _per_row(zero)
    )


def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = conv_integer(x, weights, x_zero, w_zero, bias, **window)
    return _requantize(
        sums, scalar(x_scale), _spread(w_scale, sums, 1), scalar(scale), scalar(zero)
    )


CONVERTERS: Table = {
    "ConvInteger": conv_integer,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "MatMulInteger": matmul_integer,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "QuantizeLinear": quantize,
}
