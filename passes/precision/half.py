"""float16 weights and activations. Norms, softmax and masks need float32's range, and keep it."""

from collections.abc import Sequence

from xnnc.ir import ops
from xnnc.ir.dtypes import FLOAT16, FLOAT32
from xnnc.ir.graph import Graph, Node, Tensor
from xnnc.passes.precision.chains import find_chains
from xnnc.passes.precision.layers import Layer, in_float
from xnnc.passes.precision.tables import is_table_lookup
from xnnc.passes.rewrite import CONTROL_FLOW, made_by


def layers(graph: Graph) -> list[Layer]:
    lookups = [(node,) for node in graph.nodes if is_table_lookup(node)]
    bodies = [body for node in graph.nodes if node.op in CONTROL_FLOW for body in node.bodies]
    return [
        *(Layer(nodes, _in_half) for nodes in (*lookups, *find_chains(graph))),
        *(layer for body in bodies for layer in layers(body)),
    ]


def _in_half(node: Node, operands: Sequence[Tensor]) -> Tensor:
    return ops.cast(in_float(node, list(map(_narrowed, operands))), FLOAT32)


def _narrowed(x: Tensor) -> Tensor:
    if (widening := made_by(x, "cast")) and widening.inputs[0].dtype == FLOAT16:
        return widening.inputs[0]
    return ops.cast(x, FLOAT16) if x.dtype == FLOAT32 else x
