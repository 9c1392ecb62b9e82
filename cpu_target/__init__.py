"""The generated back end: fused, vectorised and threaded kernels for every operator."""

from xnnc.core.machine import Machine
from xnnc.cpu_target.advantage import advantage
from xnnc.cpu_target.attention import ATTENTIONS
from xnnc.cpu_target.integer_lowering import ARITHMETIC_LOWERINGS, weight_lowerings
from xnnc.cpu_target.lowering import lowerings
from xnnc.cpu_target.operators import ANCHORS, generate
from xnnc.cpu_target.pipeline import join_pipelines
from xnnc.ir.dtypes import FLOAT32, working_type
from xnnc.ir.graph import Graph, Node
from xnnc.passes.fusion import fuse
from xnnc.passes.partition import inline_composites
from xnnc.passes.rewrite import rewrite

__all__ = ["advantage", "generate", "lower", "takes_composite"]


def _has_kernel(node: Node) -> bool:
    return node.op in ATTENTIONS and working_type(node.output.dtype) == FLOAT32


def takes_composite(node: Node) -> bool:
    """Say whether a composite that no other target takes should reach `lower` whole."""
    return node.op in ("quantized", "hybrid", "dequantize_weights") or _has_kernel(node)


def lower(graph: Graph, machine: Machine) -> Graph:
    """Turn every node that computes, and is in no region, into part of a `kernel` node."""
    graph = inline_composites(graph, lambda n: n.op == "dequantize_weights" or _has_kernel(n))
    graph = inline_composites(rewrite(graph, *weight_lowerings(machine)), _has_kernel)
    for rules in (*ARITHMETIC_LOWERINGS, *lowerings(machine)):
        graph = rewrite(graph, *rules)
    return join_pipelines(fuse(graph, ANCHORS))
