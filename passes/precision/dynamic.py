"""Integer weights, with each activation rounded to 8 bits of the range that it has at run time."""

from collections.abc import Callable, Sequence

from xnnc.ir import ops
from xnnc.ir.graph import Graph, Node, Tensor
from xnnc.ir.ops.quantized import (
    QuantizedWeights,
    channel_axis,
    dequantize,
    dynamic_quantize,
    quantize_rows,
)
from xnnc.passes.precision.layers import Layer, has_weights
from xnnc.passes.precision.rounding import INT4_BLOCK, blocked_int4, per_channel_int8
from xnnc.passes.precision.tables import int8_tables


def int8_layers(graph: Graph) -> list[Layer]:
    return _layers(graph, _int8_weights)


def int4_layers(graph: Graph) -> list[Layer]:
    """Only matrix products of whole blocks have 4-bit kernels. Other layers get 8 bits."""
    return _layers(graph, _int4_weights)


def _int8_weights(node: Node) -> QuantizedWeights:
    return per_channel_int8(node.inputs[1].array, channel_axis(node))


def _int4_weights(node: Node) -> QuantizedWeights:
    weights = node.inputs[1].array
    fits = node.op == "matmul" and len(weights) % INT4_BLOCK == 0
    return blocked_int4(weights) if fits else _int8_weights(node)


def _layers(graph: Graph, round_weights: Callable[[Node], QuantizedWeights]) -> list[Layer]:
    dense = (node for node in graph.walk() if has_weights(node) and _is_dense(node))
    return [*int8_tables(graph), *(_layer(node, round_weights(node)) for node in dense)]


def _is_dense(node: Node) -> bool:
    """A depthwise convolution has few weights, and too little work to repay finding a range."""
    return node.op == "matmul" or (node.op == "conv" and node.inputs[1].shape[-1] != 1)


def _layer(weighted: Node, weights: QuantizedWeights) -> Layer:
    def lowering(node: Node, operands: Sequence[Tensor]) -> Tensor:
        x, _, *biases = operands
        if node.op == "matmul":
            x = quantize_rows(x)
        else:  # A window spans pixels, so a whole image shares one range.
            x = dequantize(*dynamic_quantize(x, axes=range(1, x.rank)))
        return ops.rebuild(node, [x, weights.emit(), *biases])[0]

    return Layer((weighted,), lowering)
