"""If, Loop and Scan, with bodies that capture values from the graph around them."""

import numpy as np
from onnx import helper

from tests.differential.builder import FLOAT32, require
from tests.differential.references import describe

# Smooth and tame, because the conditioning check cannot see inside a body.
_UNARY = ("Abs", "Neg", "Relu", "Sigmoid", "Tanh")
_BINARY = ("Add", "Max", "Mul", "Sub")


def _floats(name, rank):
    return describe(name, np.dtype("float32"), [None] * rank)


def _step(g, first, second, result):
    return [
        helper.make_node(g.choice(_BINARY), [first, second], [f"{result}_joined"]),
        helper.make_node(g.choice(_UNARY), [f"{result}_joined"], [result]),
    ]


def branch(g):
    x = g.pick(FLOAT32)

    def body(name):
        nodes = _step(g, x.name, g.like(x).name, name)
        return helper.make_graph(nodes, name, [], [_floats(name, x.rank)])

    if g.chance(0.5):
        condition = g.weight([], "bool", as_input=0.7)
    else:
        condition = g.add("Greater", g.add("ReduceSum", x, keepdims=0), 0.0)
    prefix = f"if{len(g.nodes)}"
    g.add("If", condition, then_branch=body(f"{prefix}_then"), else_branch=body(f"{prefix}_else"))


def loop(g):
    x = g.pick(FLOAT32, range(5), empty=False)
    require(g.opset >= 9)  # Less takes no integers before.
    turn, going, state, again, new_state, row = (
        f"loop{len(g.nodes)}_{name}" for name in ("turn", "going", "state", "again", "new", "row")
    )
    last_turn = g.weight([], "int64", as_input=0.5, between=(0, 6))
    nodes = [
        *_step(g, state, g.like(x).name, new_state),
        helper.make_node("Less", [turn, last_turn.name], [again])
        if g.chance(0.5)
        else helper.make_node("Identity", [going], [again]),
    ]
    flags = [describe(name, np.dtype("bool"), []) for name in (going, again)]
    inputs = [describe(turn, np.dtype("int64"), []), flags[0], _floats(state, x.rank)]
    outputs = [flags[1], _floats(new_state, x.rank)]
    if g.chance(0.5):
        nodes.append(helper.make_node("Neg", [state], [row]))
        outputs.append(_floats(row, x.rank))
    body = helper.make_graph(nodes, "body", inputs, outputs)
    turns = g.weight([], "int64", as_input=0.5, between=(1, 5))
    # The stacked output's length depends on the data, so nothing is built on it.
    y = g.add("Loop", turns, np.array(True), x, body=body, outputs=len(outputs) - 1, reusable=False)
    g.operands.append(y)


def scan(g):
    x = g.pick(FLOAT32, range(1, 5), empty=False)
    require(g.opset >= 9)  # The first Scan had a batch axis, and is withdrawn.
    state, item, new_state, row = (
        f"scan{len(g.nodes)}_{name}" for name in ("state", "item", "new", "row")
    )
    nodes = [*_step(g, state, item, new_state), helper.make_node("Neg", [new_state], [row])]
    values = [_floats(name, x.rank - 1) for name in (state, item, new_state, row)]
    axis = g.randrange(x.rank)
    g.add(
        "Scan",
        g.weight(x.shape[:axis] + x.shape[axis + 1 :], as_input=0.5),
        x,
        body=helper.make_graph(nodes, "body", values[:2], values[2:]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=g.maybe([1], 0.3),
        scan_output_axes=g.maybe([g.randrange(x.rank)], 0.3),
        scan_output_directions=g.maybe([1], 0.3),
        outputs=2,
    )


MOTIFS = {branch: 1, loop: 1, scan: 1}
