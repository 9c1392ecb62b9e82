"""Folds constants and padding into convolutions and matrix products.

Scales and shifts (batch norm, biases) change rounding, and are folded only if they are finite.
"""

from dataclasses import replace

import numpy as np

from xnnc.ir import ops
from xnnc.ir.dtypes import FLOAT32, FLOAT64
from xnnc.ir.graph import Array, Node, Tensor, constant, origin
from xnnc.ir.ops.quantized import WEIGHTED, QuantizedWeights
from xnnc.passes.rewrite import Private, Rule, made_by


def _weighted_producer(x: Tensor, private: Private) -> Node | None:
    """Return the convolution or product whose channels are the last axis of `x`."""
    reshape = made_by(x, "reshape")
    if reshape and private(x) and reshape.inputs[0].shape[-1:] == x.shape[-1:]:
        x = reshape.inputs[0]
    return made_by(x, *WEIGHTED) if private(x) else None


def _per_channel(operand: Tensor, channels: int) -> Array | None:
    if not operand.is_constant or operand.size != operand.shape[-1]:
        return None
    values = np.broadcast_to(operand.array.reshape(-1), (channels,))
    return values if np.isfinite(values).all() else None


def _with_weights(node: Node, weights: Tensor, bias: Array | None) -> Tensor:
    operands = [node.inputs[0], weights, *([] if bias is None else [constant(bias)])]
    with origin(node.sources):
        if node.op != "conv_transpose":
            return ops.rebuild(node, operands)[0]
        attrs = {key: value for key, value in node.attrs.items() if key != "body"}
        return ops.conv_transpose(*operands, **attrs)


def fold_scale_and_shift(node: Node, private: Private) -> Tensor | None:
    if node.op not in ("add", "subtract", "multiply", "divide"):
        return None
    commutes = node.op in ("add", "multiply")
    x, operand = node.inputs[::-1] if commutes and node.inputs[0].is_constant else node.inputs
    producer = _weighted_producer(x, private)
    if not producer or x.shape != node.output.shape or x.dtype not in (FLOAT32, FLOAT64):
        return None
    _, weights, *biases = producer.inputs
    channels = x.shape[-1]
    integers = QuantizedWeights.of(weights)
    known = biases if integers else (weights, *biases)
    if not isinstance(channels, int) or not all(tensor.is_constant for tensor in known):
        return None
    values = _per_channel(operand, channels)
    if values is None or (node.op == "divide" and not values.all()):
        return None
    bias = biases[0].array if biases else None
    if node.op in ("add", "subtract"):
        shift = values if node.op == "add" else -values
        return _with_weights(producer, weights, shift if bias is None else bias + shift)
    scale = getattr(np, node.op)
    along = values if producer.op == "matmul" else values.reshape(-1, *[1] * (weights.rank - 1))
    with np.errstate(all="ignore"):
        bias = None if bias is None else scale(bias, values)
        scaled = (
            _scale_integers(integers, scale(np.ones_like(along), along))
            if integers
            else _finite(scale(weights.array, along))
        )
    return None if scaled is None else _with_weights(producer, scaled, bias)


def _finite(array: Array) -> Tensor | None:
    return constant(array) if np.isfinite(array).all() else None


def _scale_integers(weights: QuantizedWeights, factors: Array) -> Tensor | None:
    """Multiply the scales of whole channels by positive factors: targets take no other scales."""
    factors = factors.reshape((1,) * (weights.values.ndim - factors.ndim) + factors.shape)
    pairs = list(zip(weights.scale.shape, factors.shape, strict=True))
    if (factors <= 0).any() or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        return None
    scale = weights.scale * factors
    block = tuple(
        size if n == 1 else 1 for size, n in zip(weights.block, factors.shape, strict=True)
    )
    return replace(weights, scale=scale, block=block).emit() if np.isfinite(scale).all() else None


def fold_padding(node: Node, _: Private) -> tuple[Tensor, ...] | None:
    """Let a convolution do the zero padding that comes before it."""
    pad = made_by(node.inputs[0], "pad") if node.op == "conv" else None
    if not pad or pad.inputs[1].scalar != 0:
        return None
    batch, *spatial, channels = pad.attrs["pads"]
    if batch != (0, 0) or channels != (0, 0):
        return None
    pads = [(a + c, b + d) for (a, b), (c, d) in zip(spatial, node.attrs["pads"], strict=True)]
    return ops.rebuild(node, [pad.inputs[0], *node.inputs[1:]], pads=pads)


FOLD_INTO_WEIGHTS: tuple[Rule, ...] = (fold_scale_and_shift, fold_padding)
