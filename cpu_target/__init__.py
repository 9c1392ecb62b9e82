"""The generated back end: fused, vectorised and threaded kernels for every operator."""

from xnnc.cpu_target.advantage import advantage
from xnnc.cpu_target.lowering import LOWERINGS
from xnnc.cpu_target.operators import ANCHORS, generate
from xnnc.ir.graph import Graph, Node
from xnnc.passes.fusion import fuse
from xnnc.passes.rewrite import rewrite

__all__ = ["advantage", "generate", "lower", "takes_composite"]


def takes_composite(node: Node) -> bool:
    """Say whether a composite has a kernel of its own, and so should not be inlined."""
    return node.op in ANCHORS


def lower(graph: Graph) -> Graph:
    """Turn every node that computes, and is in no region, into part of a `kernel` node."""
    for rules in LOWERINGS:
        graph = rewrite(graph, *rules)
    return fuse(graph, ANCHORS)
