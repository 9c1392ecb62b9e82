import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.passes.graphs import graph_of
from xnnc.ir import dims, ops
from xnnc.passes.memory import Place, plan_memory


def chain(x):
    for _ in range(10):
        x = -x
    return x


def test_a_chain_needs_two_buffers_and_ends_in_the_callers():
    graph = graph_of(chain, (16,))
    plan = plan_memory(graph)
    assert plan.arena_bytes == 2 * 64
    assert plan.places[graph.outputs[0]] == Place("output", 0)
    assert plan_memory(graph_of(chain, (dims.symbol("n"),))).buffer_count == 2


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=2, max_size=12))
def test_live_tensors_never_overlap(choices):
    def function(x):
        made = [x]
        for a, b in choices:
            made.append(ops.concat(made[a % len(made)], made[b % len(made)], axis=0))
        return made[-1]

    graph = graph_of(function, (5,))
    plan = plan_memory(graph)
    for step, node in enumerate(graph.nodes):
        needed = {node.output, *(t for later in graph.nodes[step:] for t in later.inputs)}
        live = [n.output for n in graph.nodes[: step + 1] if n.output in needed]
        spans = sorted(
            (plan.places[t].at, t.nbytes) for t in live if plan.places[t].kind == "arena"
        )
        assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(spans))
        assert all(start + size <= plan.arena_bytes for start, size in spans)
