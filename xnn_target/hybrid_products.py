"""Rules for convolutions and matrix products with integer weights and a float result."""

from collections.abc import Callable
from functools import partial

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dtypes import BFLOAT16, FLOAT32, INT8, UINT8
from xnnc.ir.graph import Array, Node, Tensor, constant
from xnnc.ir.ops.quantized import (
    UINT4,
    Hybrid,
    QuantizedWeights,
    channel_axis,
)
from xnnc.xnn_target import calls
from xnnc.xnn_target.calls import binary, reshape
from xnnc.xnn_target.convolution import convolution_call
from xnnc.xnn_target.integer_products import (
    by_channel,
    fully_connected,
    largest_sums,
    require_int32,
    window_of,
)
from xnnc.xnn_target.matrix import matmul
from xnnc.xnn_target.values import (
    Coded,
    Coding,
    coded,
    require_normal,
)
from xnnc.xnn_target.windows import Window, on_image

_BLOCK_MULTIPLE = 32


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

    return by_channel(core, values.astype(INT8)), table(scales), table(zeros)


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
    require_int32(largest_sums(values) * 2 ** (8 - parts.weights.bits))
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
    window, groups = (window_of(core), core.attrs["groups"]) if core.op == "conv" else (Window(), 1)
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
            else partial(fully_connected, operand)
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
