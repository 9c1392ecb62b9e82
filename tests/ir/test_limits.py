"""Past each limit, a model is refused within a cap on memory and CPU time."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import xnnc
from tests.differential.isolation import isolated
from tests.mutation.caps import cap
from tests.support.checks import check, graph, ints, model, node, random, single
from tests.support.tflite_files import Net
from xnnc.core.options import Options
from xnnc.ir import limits
from xnnc.passes import simplify
from xnnc.relay_frontend import import_model

X, DYNAMIC = random(2), {"v0": (np.float32, ["n"])}


def chain(op, others, length, inputs, constants=None, **attributes):
    """Each node reads the last one's result, and `others`, in which {} is that result too."""
    nodes = [
        node(op, f"v{at} {others.format(f'v{at}')}", f"v{at + 1}", **attributes)
        for at in range(length)
    ]
    return model(nodes, inputs, f"v{length}", constants)


def functions(depth, calls, last="Neg"):
    """Each function calls the next one so many times."""
    ops = [*((f"F{level}", "local") for level in range(depth)), (last, "local" * (last != "Neg"))]
    steps = [[node(op, "x", f"y{at}", domain=where) for at in range(calls)] for op, where in ops]
    defined = [
        helper.make_function("local", f"F{level}", ["x"], ["y0"], steps[level + 1], [])
        for level in range(depth)
    ]
    return model(steps[0], {"x": X}, "y0", functions=defined)


def pool(**attributes):
    return single("MaxPool", random(1, 8, 4, 4), **attributes)[0]


def too_many_nodes():
    proto = single("Neg", X)[0]
    many = onnx.GraphProto(node=proto.graph.node).SerializeToString() * limits.MAX_NODES
    proto.graph.MergeFromString(many)
    return proto


def too_many_tflite_operators():
    net = Net()
    net.op("NEG", [net.input(X)])
    (operator,) = net.graph.operators
    pack, offsets = operator.Pack, []

    def pack_once(builder):
        offsets[:] = offsets or [pack(builder)]
        return offsets[0]

    operator.Pack = pack_once
    net.graph.operators *= limits.MAX_NODES + 1
    return net


def nested_loops():
    """Each body is converted three times, to learn that it may stop early and grows its state."""
    steps = [node("Concat", "s s", "t", axis=0)]
    for _ in range(25):
        header = {"i": None, "go": None, "s": None}
        body = graph([*steps, node("Not", "c", "again")], header, "again t")
        steps = [node("Loop", "n - s", "t", body=body)]
    return model(steps, {"s": X, "c": np.array(True)}, "t", {"n": np.array(3)})


def huge_sparse_tensor():
    proto = model([node("Add", "x w")], {"x": X[:1]})
    values, indices = numpy_helper.from_array(X[:1], "w"), numpy_helper.from_array(ints(0))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**32]))
    return proto


def many_large_constants():
    proto = chain("Concat", "{}", 21, {}, {"v0": X}, axis=0)
    proto.graph.node.extend(node("Neg", "v21", f"copy{at}") for at in range(10_000))
    return proto


def squared_lengths():
    nodes = [node("Shape", "v0", "n"), node("Add", "n one", "s0")]
    nodes += [node("Mul", f"s{at} s{at}", f"s{at + 1}") for at in range(40)]
    return model(nodes, DYNAMIC, "s40", {"one": ints(1)})


def nested_lengths():
    bounds = {"start": ints(1), "end": ints(-1), "axis": ints(0), "step": ints(2)}
    proto = chain("Slice", "start end axis step", 2000, DYNAMIC, bounds)
    for item in proto.graph.node[1::2]:
        item.CopyFrom(node("Concat", f"{item.input[0]} v0", item.output[0], axis=0))
    return proto


CASES = {
    "nodes": (too_many_nodes, "over 200,000 nodes"),
    "tflite nodes": (too_many_tflite_operators, "over 200,000 nodes"),
    "doubling functions": (lambda: functions(30, 2), "over 200,000 nodes"),
    "nested functions": (lambda: functions(2000, 1), "nest over 32 deep"),
    "recursion": (lambda: functions(3, 2, last="F0"), "or recurse"),
    "nested loops": (nested_loops, "loops nest over 8 deep"),
    "rank": (lambda: chain("Unsqueeze", "a", 99, {"v0": X}, {"a": ints(0)}), "rank 33 is over"),
    "elements": (lambda: chain("Concat", "{}", 99, {"v0": X}, axis=0), "over the limit"),
    "window": (lambda: pool(kernel_shape=[2**62] * 2, auto_pad="SAME_UPPER"), "window's reach"),
    "stride": (lambda: pool(kernel_shape=[2, 2], strides=[2**62, 1]), "window's reach"),
    "doubling constant": (lambda: chain("Concat", "{}", 99, {}, {"v0": X}, axis=0), "the limit"),
    "filled constant": (lambda: single("ConstantOfShape", ints(2**41), fed=0)[0], "over the limit"),
    "many constants": (many_large_constants, "constants that the model computes"),
    "sparse constant": (huge_sparse_tensor, "constants that the model computes"),
    "squared lengths": (squared_lengths, "formula of a dynamic dimension"),
    "nested lengths": (nested_lengths, "formula of a dynamic dimension"),
}


def compile_under_caps(path):
    cap(seconds=10)
    try:
        xnnc.compile(path, path.with_suffix(".so"))
    except xnnc.Error as error:
        return str(error)
    return "compiled"


@pytest.mark.parametrize(("make", "message"), CASES.values(), ids=CASES)
def test_refusal(make, message, tmp_path):
    made, path = make(), tmp_path / "model"
    made.save(path) if isinstance(made, Net) else path.write_bytes(made.SerializeToString())
    assert message in isolated(compile_under_caps, path)


def test_a_large_result_of_constants_is_left_to_run_time(tmp_path):
    onnx.save(single("ConstantOfShape", ints(2**34), fed=0)[0], tmp_path / "model.onnx")
    assert isolated(compile_under_caps, tmp_path / "model.onnx") == "compiled"
    assert (tmp_path / "model.so").stat().st_size < 2**20


def test_the_deepest_nesting_compiles():
    check(functions(limits.MAX_NESTING, 1), {"x": X}, reference=lambda *_: [-X])


def test_a_chain_longer_than_python_s_stack_compiles():
    proto = chain("Neg", "", 1201, {"v0": X})
    check(proto, {"v0": X}, reference=lambda *_: [-X])


def test_attention_after_more_views_than_python_s_stack_is_found():
    proto = chain("Transpose", "", 2400, {"v0": random(2, 2)})
    for item in proto.graph.node[1::2]:
        item.CopyFrom(node("Mul", f"{item.input[0]} minus", item.output[0]))
    steps = [node("MatMul", "v2400 v0", "s"), node("Softmax", "s", "p"), node("MatMul", "p v0")]
    feed = {"v0": random(2, 2)}
    proto = model([*proto.graph.node, *steps], feed, "y", {"minus": np.float32(-1)})
    assert "attention" in {item.op for item in simplify(import_model(proto, Options()).graph).nodes}


def test_a_wide_concatenation_keeps_its_order():
    check(*single("Concat", *(random(1, 2, seed=at) for at in range(130)), fed=130, axis=1))


def test_the_manual_has_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    figures = [value for name, value in vars(limits).items() if name.isupper()]
    assert [figure for figure in figures if f" {figure:,}" not in manual] == []
