"""Finds what a report needs to draw a model: the edges of its graph, and its arena's blocks."""

from collections.abc import Sequence

from xnnc.core.report import BlockReport, StepReport
from xnnc.ir.graph import Graph, Tensor
from xnnc.passes.memory import MemoryPlan
from xnnc.passes.rewrite import CONTROL_FLOW

_STEPS = ("kernel", "region")


def source_edges(graph: Graph) -> tuple[tuple[int, int], ...]:
    """Return each pair of source nodes of an imported graph where the second reads the first.

    Nodes that only prepare weights are left out: their long edges would hide the flow of data.
    """
    writers = {
        tensor: node.sources
        for node in graph.nodes
        for tensor in node.outputs
        if not all(read.is_constant for read in node.reads)
    }
    edges = {
        (writer, reader)
        for node in graph.nodes
        for tensor in node.reads
        for writer in writers.get(tensor, ())
        for reader in node.sources
        if writer != reader
    }
    return tuple(sorted(edges))


def arena_blocks(
    graph: Graph, plan: MemoryPlan, steps: Sequence[StepReport]
) -> tuple[BlockReport, ...]:
    """Return each tensor in the arena of a lowered graph, with the steps that it lives through."""
    # The DSP's kernels are listed after the host's step that calls them.
    starts = [at for at, step in enumerate(steps) if step.backend != "hexagon"]
    spans: dict[Tensor, tuple[int, int]] = {}

    def visit(graph: Graph, step: int) -> int:
        for node in graph.nodes:
            first = step
            for body in node.bodies if node.op in CONTROL_FLOW else ():
                step = visit(body, step)
            step += node.op in _STEPS
            if node.op != "reshape":
                for tensor in map(plan.owner, (*node.reads, *node.outputs)):
                    spans[tensor] = (spans.get(tensor, (first,))[0], max(first, step - 1))
        for tensor in spans.keys() & map(plan.owner, graph.outputs):
            spans[tensor] = (spans[tensor][0], max(spans[tensor][1], step - 1))
        return step

    def position(step: int) -> int:
        return starts[min(step, len(starts) - 1)]

    visit(graph, 0)
    return tuple(
        BlockReport(place.at, int(tensor.nbytes), *map(position, span))
        for tensor, span in spans.items()
        if starts and (place := plan.places.get(tensor)) and place.kind == "arena"
    )
