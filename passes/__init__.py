"""Graph rewrites, in the order that they run. No pass knows a target: it is handed their rules."""

from collections.abc import Callable

from xnnc.ir.graph import Graph, Node
from xnnc.passes.folding import FOLD_INTO_WEIGHTS
from xnnc.passes.idioms import IDIOMS, SPELLINGS
from xnnc.passes.layout import SINK_TRANSPOSES, transpose_to_reshape
from xnnc.passes.partition import (
    Target,
    hoist_checks,
    inline_composites,
    materialize_dims,
    partition,
)
from xnnc.passes.rewrite import rewrite

__all__ = ["Target", "optimize"]


def optimize(graph: Graph, target: Target, fallback_takes: Callable[[Node], bool]) -> Graph:
    """Simplify `graph` and outline the regions that `target` takes.

    A composite is inlined unless the target takes it whole, or `fallback_takes` it.
    """
    graph = rewrite(graph, *SPELLINGS)
    # Layout comes before the rules below, so that no transpose stands inside their patterns.
    graph = rewrite(graph, *SINK_TRANSPOSES)
    graph = rewrite(graph, transpose_to_reshape)
    # Activations first: folding a scale into the weights could take a piece of one.
    graph = rewrite(graph, *IDIOMS)
    graph = rewrite(graph, *FOLD_INTO_WEIGHTS)
    graph = inline_composites(graph, lambda node: not target.refusal(node) or fallback_takes(node))
    graph = rewrite(graph, transpose_to_reshape, *FOLD_INTO_WEIGHTS)
    graph = hoist_checks(materialize_dims(graph))
    return partition(graph, target)
