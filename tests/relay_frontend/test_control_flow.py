"""Branches, loops, sequences and functions."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from tests.support.checks import OPSET, check, graph, ints, model, node, onnx_runtime, random
from xnnc.core.options import Options
from xnnc.relay_frontend import import_onnx

F32 = np.float32
X, YES, NO = random(2, 3), np.array(True), np.array(False)
HEADER = {"i": (np.int64, []), "go": (bool, [])}


def test_branches_read_outer_values_and_differ_in_shape():
    then = graph([node("Concat", "x x", "a", axis=0)], {}, "a")
    otherwise = graph([node("Neg", "x", "b")], {}, "b")
    nodes = [node("If", "c", "z", then_branch=then, else_branch=otherwise), node("Exp", "z")]
    feeds = [{"x": X, "c": choice} for choice in (YES, NO, YES)]
    check(model(nodes, feeds[0]), *feeds, reference=onnx_runtime)


def test_a_constant_condition_never_looks_at_the_other_branch():
    then, broken = graph([], {}, "x"), graph([node("Mystery", "x", "b")], {}, "b")
    nodes = [node("If", "c", then_branch=then, else_branch=broken)]
    check(model(nodes, {"x": X}, constants={"c": YES}), {"x": X}, reference=lambda *_: [X])


def test_a_counted_loop_grows_its_state_and_stacks_its_scans():
    steps = [
        node("Identity", "go", "again"),
        node("Cast", "i", "factor", to=TensorProto.FLOAT),
        node("Mul", "x factor", "scaled"),
        node("Concat", "state scaled", "next", axis=0),
    ]
    body = graph(steps, HEADER | {"state": (F32, [None, 3])}, "again next scaled")
    loop = node("Loop", "n yes x", "y scans", body=body)
    feeds = [{"x": X, "n": np.array(n)} for n in (3, 1, 40)]
    proto = model([loop], feeds[0], "y scans", {"yes": YES})
    assert not import_onnx(proto, Options()).graph.nodes[-1].attrs["conditional"]
    check(proto, *feeds, reference=onnx_runtime)


def test_a_loop_stops_when_its_data_says_so():
    steps = [node("Add", "state state", "next"), node("Less", "next limit", "again")]
    body = graph(
        [*steps, node("Neg", "next", "seen")], HEADER | {"state": (F32, [])}, "again next seen"
    )
    feeds = [
        {"x": np.array(x, F32), "c": c} for x, c in [(1, YES), (90, YES), (1e-20, YES), (1, NO)]
    ]
    loop = node("Loop", "- c x", "y scans", body=body)
    check(model([loop], feeds[0], "y scans", {"limit": F32(100)}), *feeds, reference=onnx_runtime)


def test_scan_runs_along_any_axis_in_either_direction():
    steps = [node("Add", "sum item", "next"), node("Neg", "next", "out")]
    body = graph(steps, {"sum": X[0], "item": X[0]}, "next out")
    scan = node(
        "Scan", "start x", "y scans", body=body, num_scan_inputs=1, scan_input_axes=[1],
        scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1],
    )  # fmt: skip
    proto = model([scan], {"x": (F32, [3, "t"])}, "y scans", {"start": X[0]})
    check(proto, {"x": random(3, 5)}, {"x": random(3, 1)}, reference=onnx_runtime)


def test_a_loop_can_collect_a_sequence():
    steps = [
        node("Identity", "go", "again"),
        node("SequenceAt", "columns i", "column"),
        node("Exp", "column", "item"),
        node("SequenceInsert", "items item front", "more"),
    ]
    nodes = [
        node("SplitToSequence", "x", "columns", axis=1, keepdims=0),
        node("SequenceLength", "columns", "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n - none", "all", body=graph(steps, HEADER | {"items": None}, "again more")),
        node("ConcatFromSequence", "all", axis=1, new_axis=1),
    ]
    proto = model(nodes, {"x": X}, constants={"front": np.array(0)})
    check(proto, {"x": X}, reference=lambda *_: [np.exp(X[:, ::-1])])


def test_functions_nest_pass_attributes_on_and_count_as_their_caller():
    def referring(target, name, reference):
        target.attribute.add(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT)
        return target

    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]
    leaky = [referring(node("LeakyRelu", "x"), "alpha", "slope")]
    inner = helper.make_function("local", "Inner", ["x"], ["y"], leaky, opsets, ["slope"])
    steps = [
        referring(node("Inner", "x", "a", domain="local"), "slope", "gain"),
        node("Inner", "a", "b", domain="local"),
        node("Clip", "b - high"),
    ]
    default = [helper.make_attribute("gain", 3.0)]
    outer = helper.make_function("local", "Outer", ["x", "high"], ["y"], steps, opsets, [], default)
    nodes = [
        node("Outer", "x", domain="local"),
        node("Outer", "x top", "z", domain="local", gain=50.0),
    ]
    proto = model(nodes, {"x": X}, "y z", {"top": F32(0.25)}, functions=[inner, outer])
    expected = [np.where(X < 0, X * 0.03, X), np.where(X < 0, X * 0.5, X).clip(max=0.25)]
    report = check(proto, {"x": X}, reference=lambda *_: expected)
    assert [(item.name, item.op) for item in report.nodes] == [("y", "Outer"), ("z", "Outer")]


def test_an_operator_that_onnx_defines_as_a_function_is_expanded():
    feed = {"scores": random(3, 5), "labels": ints(4, 0, 2)}
    loss = node("SoftmaxCrossEntropyLoss", "scores labels", "y log_p", ignore_index=0)
    check(model([loss], feed, "y log_p"), feed)
