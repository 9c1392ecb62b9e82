"""Rules for convolutions and matrix products with integer weights."""

from collections.abc import Callable
from functools import partial

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dtypes import BFLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8
from xnnc.ir.graph import Array, DType, Node, Tensor, constant
from xnnc.ir.ops.quantized import (
    UINT4,
    Grid,
    Hybrid,
    Operand,
    Quantized,
    QuantizedWeights,
    channel_axis,
)
from xnnc.xnn_target import calls
from xnnc.xnn_target.calls import UNBOUNDED, Bounds, binary, define, reshape
from xnnc.xnn_target.convolution import convolution_call, deconvolution_call
from xnnc.xnn_target.matrix import matmul
from xnnc.xnn_target.values import (
    Coded,
    Coding,
    change_sign,
    coded,
    read_with_sign,
    require_normal,
    written_as,
)
from xnnc.xnn_target.windows import Window, on_image

_REQUANTIZATION_RANGE = (2.0**-32, 256.0)
_BLOCK_MULTIPLE = 32
_SAFE_SUM = 0.99 * 2**31


def _window(core: Node) -> Window:
    attrs = core.attrs
    return Window.of(
        core.inputs[1].shape[1:-1], attrs["strides"], attrs["dilations"], attrs["pads"]
    )


def _by_channel(core: Node, values: Array) -> Array:
    """Lay weights out as XNNPACK takes them: [N, K], or [O, rows, columns, C / groups]."""
    if core.op != "matmul":
        return values.reshape(len(values), *_window(core).size, -1)
    if values.ndim > 2:
        raise Unsupported("XNNPACK multiplies by one matrix of integer weights, not by a batch")
    return values.T


def _channel_scales(core: Node, weights: QuantizedWeights) -> Array:
    scales = weights.channel_scales(channel_axis(core))
    if scales is None:
        raise Unsupported("the weights have several scales in one output channel")
    return scales


def _largest_sums(values: Array) -> Array:
    """Return a bound for each channel's sum of products with 8-bit numbers."""
    sums: Array = np.abs(values.astype(FLOAT32)).reshape(len(values), -1).sum(1, FLOAT64)
    return sums * 255


def _require_int32(largest: Array) -> None:
    if not (largest < 2**31 - 1).all():
        raise Unsupported(f"a sum could reach {largest.max():.3g}, which overflows 32 bits")


def _fully_connected(x: Tensor, *operands: Tensor, bounds: Bounds = UNBOUNDED) -> Tensor:
    shape = (*x.shape[:-1], operands[0].shape[0])
    return define("fully_connected", [x, *operands], shape, bounds=bounds)


def static_product(parts: Quantized) -> Tensor:
    """Multiply 8-bit activations by weights, and requantize."""
    core, weights, (operand,) = parts.core, parts.weights, parts.operands
    assert weights
    if weights.bits != 8:
        raise Unsupported("XNNPACK takes 4-bit weights only with float results")
    fits = {INT8: weights.symmetric() is not None, UINT8: weights.scale.size == 1}
    dtype = next((sign for sign in (operand.grid.dtype, *fits) if fits[sign]), None)
    if dtype is None:
        raise Unsupported("XNNPACK takes a zero point for weights only if they have one scale")
    filters, bias = _static_operands(parts, _by_channel(core, weights.centred()), dtype)
    x, bounds = read_with_sign(operand, dtype), calls.bounds_of(*parts.clamp)
    if core.op == "matmul":
        y = _fully_connected(x, filters, bias, bounds=bounds)
    else:
        call = convolution_call if core.op == "conv" else deconvolution_call
        window, groups = _window(core), core.attrs["groups"]
        y = on_image(x, lambda image: call(image, filters, bias, window, groups, bounds))
    grid = parts.result.with_dtype(dtype)
    return change_sign(Operand(written_as(y, grid), grid), parts.result.dtype)


def _static_operands(parts: Quantized, values: Array, dtype: DType) -> tuple[Tensor, Tensor]:
    """Return the weights, given less their zero points, and an int32 bias."""
    assert parts.weights
    scales = _channel_scales(parts.core, parts.weights).astype(FLOAT64)
    require_normal(scales)
    unit, real_bias = parts.operands[0].grid.scale, 0 if parts.bias is None else parts.bias
    to_steps = unit / parts.result.scale
    errors = np.zeros(len(values))  # Bounds for each channel, in steps of the result.
    if dtype == INT8:
        # A quantizer gives a channel of tiny weights a scale in which its bias only just fits.
        excess = np.maximum(
            (_largest_sums(values) + np.abs(real_bias) / (scales * unit)) / _SAFE_SUM,
            2 * _REQUANTIZATION_RANGE[0] / (scales * to_steps),
        )
        if (excess > 1).any():
            factors = np.maximum(excess, 1).reshape(-1, *[1] * (values.ndim - 1))
            coarse = np.rint(values / factors)
            errors = _largest_sums(values - coarse * factors) * scales * to_steps
            values, scales = coarse, scales * factors.ravel()
    calls.require_within("the requantization scale", scales * to_steps, _REQUANTIZATION_RANGE)
    bias_scales = scales * unit
    require_normal(bias_scales)
    bias = np.rint(real_bias / bias_scales)
    _require_int32(_largest_sums(values) + np.abs(bias))
    if (errors + np.abs(bias * bias_scales - real_bias) / parts.result.scale > 0.5).any():
        raise Unsupported("32-bit sums cannot hold the bias and the weights to half a step")
    if dtype == INT8:
        return (
            coded(values.astype(INT8), Coding.per_channel("qcint8", scales)),
            coded(bias.astype(INT32), Coding.per_channel("qcint32", bias_scales)),
        )
    own = parts.weights
    grid = Grid(float(scales[0]), own.zero_point.item(), own.values.dtype).with_dtype(UINT8)
    return (
        coded((values + grid.zero_point).astype(UINT8), Coding.per_tensor(grid)),
        coded(bias.astype(INT32), Coding.per_tensor(Grid(float(bias_scales[0]), 0, INT32))),
    )


def _round_dynamically(x: Tensor, axes: int) -> Tensor:
    """Quantize `x` with a range for each position of all but its last `axes` axes."""
    coding = Coding("dynamically_quantized_tensor_value", "qdint8", after_rank=(axes,))
    call = calls.convert(x, INT8).producer
    assert call
    call.outputs = (Coded(x.shape, INT8, producer=call, coding=coding),)
    return call.output


def _signed_weights(core: Node, weights: QuantizedWeights) -> tuple[Array, Array, Array]:
    """Return values that fill a signed type, and positive scales and zero points [N, blocks]."""
    axis, half = channel_axis(core), 2 ** (weights.bits - 1)
    shift = half if weights.values.dtype in (UINT8, UINT4) else 0
    values, zeros = (q.astype(np.int16) - shift for q in (weights.values, weights.zero_point))
    if (symmetric := weights.symmetric()) is not None:
        values, zeros = symmetric, np.zeros_like(zeros)
    # Inverting the bits negates a signed number, but for an offset that the zero point takes.
    values = np.where(weights.spread(weights.scale < 0), ~values, values)
    zeros = np.where(weights.scale < 0, ~zeros, zeros)
    # A block whose scale is 0 is all zeros.
    values = np.where(weights.spread(weights.scale == 0), 0, values)
    zeros = np.where(weights.scale == 0, 0, zeros)
    scales = np.where(weights.scale == 0, 1, np.abs(weights.scale))

    def table(parameter: Array) -> Array:
        rows = np.moveaxis(parameter, axis, 0).reshape(parameter.shape[axis], -1)
        return np.repeat(rows, weights.block[axis], 0)[: values.shape[axis]]

    return _by_channel(core, values.astype(INT8)), table(scales), table(zeros)


def _nibbles(values: Array, coding: Coding) -> Tensor:
    """Pack rows two to a byte, low half first, with the zero point 8."""
    if values.shape[1] % 2:
        raise Unsupported(f"XNNPACK needs an even number of 4-bit weights, not {values.shape[1]}")
    unsigned = (values + 8).astype(UINT8)
    return Coded(values.shape, UINT8, unsigned[:, 0::2] | unsigned[:, 1::2] << 4, coding=coding)


def _float_weights(parts: Hybrid, values: Array, scales: Array, as_image: bool) -> Tensor:
    """Return the weights of a product whose result is float."""
    require_normal(scales)
    # The 4-bit kernels sum 16 times each weight.
    _require_int32(_largest_sums(values) * 2 ** (8 - parts.weights.bits))
    if parts.weights.bits == 8 or as_image:
        if scales.shape[1] > 1 or parts.weights.bits == 4:
            raise Unsupported("XNNPACK takes blocks and 4 bits only in a 4-bit matrix product")
        return coded(values, Coding.per_channel("qcint8", scales))
    if scales.shape[1] == 1:
        return _nibbles(values, Coding.per_channel("qcint4", scales, 8))
    block = parts.weights.block[0]
    if parts.rounded_axes is None:
        raise Unsupported("XNNPACK takes blocks of weights only with 8-bit activations")
    if block % _BLOCK_MULTIPLE or values.shape[1] % block:
        raise Unsupported(f"blocks of {block} are not whole multiples of {_BLOCK_MULTIPLE}")
    parameters = (8, scales.astype(BFLOAT16))
    return _nibbles(
        values, Coding("blockwise_quantized_tensor_value", "qbint4", parameters, (0, block))
    )


def _rounds_images(parts: Hybrid, x: Tensor) -> bool:
    """Say whether the product is to be a convolution, which has one range for a whole image.

    That is also how a matrix product gets one range for all its rows, as ONNX defines it.
    """

    def rounds(axes: range) -> bool:
        spanned = {axis for axis in parts.rounded_axes or () if x.shape[axis] != 1}
        return spanned == {axis for axis in axes if x.shape[axis] != 1}

    is_matmul = parts.core.op == "matmul"
    if is_matmul and (parts.rounded_axes is None or rounds(range(x.rank - 1, x.rank))):
        return False
    if not rounds(range(0 if is_matmul else 1, x.rank)):
        raise Unsupported("XNNPACK finds a range for each row, or for each image of a batch")
    return True


def hybrid(node: Node) -> Tensor:
    """Multiply floats, or their rounding to 8 bits, by integer weights."""
    parts, (x,) = Hybrid.of(node), node.inputs
    core, axes = parts.core, parts.rounded_axes
    values, scales, zeros = _signed_weights(core, parts.weights)
    as_image = _rounds_images(parts, x)
    window, groups = (_window(core), core.attrs["groups"]) if core.op == "conv" else (Window(), 1)
    if groups > 1 and (values.shape[-1] == 1 or zeros.any()):
        raise Unsupported("XNNPACK has no dynamic kernel for depthwise or asymmetric groups")
    if as_image and core.op == "matmul":
        values = values[:, None, None]
    if scales.shape[1] > 1:  # XNNPACK keeps these in 16 bits, which rounds less than its input.
        scales = scales.astype(BFLOAT16).astype(FLOAT32)
    filters = _float_weights(parts, values, scales, as_image)
    bias = np.zeros(len(values), FLOAT32) if parts.bias is None else parts.bias

    def products(source: Tensor) -> Tensor:
        operand = source if axes is None else _round_dynamically(source, 3 if as_image else 1)
        multiply: Callable[[Tensor, Tensor], Tensor] = (
            partial(convolution_call, operand, window=window, groups=groups)
            if as_image
            else partial(_fully_connected, operand)
        )
        # The kernels for float inputs would multiply a bias by the weights' scales.
        late = axes is None and bias.any()
        result = multiply(filters, constant(np.zeros_like(bias) if late else bias))
        result = binary("add", result, constant(bias)) if late else result
        if not zeros.any():
            return result
        sums = multiply(*_block_sums(values.shape, zeros.shape[1], parts.weights.block[0]))
        offsets = constant((zeros * scales).T, FLOAT32)
        if zeros.shape[1] == 1:
            return binary("subtract", result, binary("multiply", sums, offsets))
        return binary("subtract", result, matmul(sums, offsets))

    if core.op == "conv":
        return on_image(x, products)
    if not as_image:
        return products(x)
    image = reshape(x, shape=(1, 1, dims.product(x.shape[:-1]), x.shape[-1]))
    return reshape(products(image), shape=node.output.shape)


def _block_sums(shape: tuple[int, ...], blocks: int, block: int) -> tuple[Tensor, Tensor]:
    """Return weights and a bias that sum the input over each block, for its zero point."""
    ones = np.ones((1, *shape[1:]), INT8)
    if blocks > 1:
        ones = (np.arange(shape[1]) // block == np.arange(blocks)[:, None]).astype(INT8)
    weights = coded(ones, Coding.per_channel("qcint8", np.ones(blocks)))
    return weights, constant(np.zeros(blocks, FLOAT32))
