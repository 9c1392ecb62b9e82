"""One library for many shapes: dynamic inputs, and sizes that are data."""

import numpy as np
import pytest
from onnx import TensorProto

import xnnc
from tests.support.checks import check, compiled, floats, ints, model, node, onnx_runtime, random
from xnnc.core.options import Options
from xnnc.relay_frontend import import_onnx

F32 = np.float32
ANY_IMAGE = {"x": (F32, ["n", 2, "h", "w"])}
IMAGES = [{"x": random(*shape)} for shape in [(1, 2, 5, 8), (3, 2, 10, 3), (2, 2, 4, 4)]]


def imported(proto):
    graph = import_onnx(proto, Options()).graph
    return graph.inputs[0].shape, graph.outputs[0].shape, [item.op for item in graph.nodes]


def test_a_reshape_made_from_shapes_stays_a_polynomial():
    nodes = [
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading heads", "target", axis=0),
        node("Reshape", "x target"),
    ]
    proto = model(nodes, {"x": (F32, ["b", "s", 12])}, constants={"heads": ints(3, -1)})
    (batch, length, _), result, kinds = imported(proto)
    assert (result, kinds) == ((batch, length, 3, 4), ["reshape"])
    check(proto, {"x": random(1, 1, 12)}, {"x": random(2, 5, 12)}, reference=onnx_runtime)


@pytest.mark.parametrize(
    ("factor", "symbolic"), [(2, True), (0.5, True), (1.5, True), (0.7, False)]
)
def test_float_arithmetic_on_sizes_is_symbolic_only_where_it_is_exact(factor, symbolic):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=TensorProto.FLOAT),
        node("Mul", "real factors", "scaled"),
        node("Floor", "scaled", "whole"),
        node("Cast", "whole", "sizes", to=TensorProto.INT64),
        node("ConstantOfShape", "sizes"),
    ]
    proto = model(nodes, ANY_IMAGE, constants={"factors": floats(1, 1, factor, factor)})
    assert ("read_dim" not in imported(proto)[2]) == symbolic
    check(proto, *IMAGES, reference=onnx_runtime)


# fmt: off
ON_ANY_IMAGE = {
    "conv-same": (node("Conv", "x c", strides=[2, 3], auto_pad="SAME_UPPER"), random(3, 2, 3, 3)),
    "deconv": (node("ConvTranspose", "x c", strides=[2, 2], pads=[1] * 4), random(2, 3, 4, 4)),
    "pool-ceil": (node("MaxPool", "x", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1), 0),
    "average-ceil": (node("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1,
                          pads=[1] * 4, count_include_pad=1), 0),
    "nearest": (node("Resize", "x - c"), floats(1, 1, 2, 2)),
    "linear": (node("Resize", "x - c", mode="linear"), floats(1, 1, 1.3, 0.5)),
    "reflect": (node("Pad", "x c", mode="reflect"), ints(0, 0, 2, 1, 0, 0, 1, 2)),
    "tile": (node("Tile", "x c"), ints(2, 1, 1, 3)),
    "last-row": (node("Gather", "x c", axis=2), ints(-1, 0)),
    "non-zero": (node("NonZero", "x"), 0),
}
# fmt: on


@pytest.mark.parametrize("name", ON_ANY_IMAGE)
def test_any_image_size(name):
    operator, weights = ON_ANY_IMAGE[name]
    check(model([operator], ANY_IMAGE, constants={"c": weights}), *IMAGES, reference=onnx_runtime)


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        (node("Reshape", "x a"), [[ints(0, -1)], [ints(-1, 2)], [ints(1, 24)]]),
        (node("Tile", "x a"), [[ints(2, 1)], [ints(0, 3)]]),
        (node("Pad", "x a"), [[ints(1, 0, 2, 1)], [ints(-1, 2, 0, -3)]]),
        (node("TopK", "x a", "y _"), [[ints(1)], [ints(6)], [ints(0)]]),
        (
            node("Slice", "x a b - c"),
            [
                [ints(1, -4), ints(2**63 - 1, -1), ints(2, 1)],
                [ints(-1, 9), ints(-(2**63), 1), ints(-1, -3)],
                [ints(3, 0), ints(1, 6), ints(1, 2**63 - 1)],
            ],
        ),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_sizes_that_are_inputs(operator, arguments):
    feeds = [{"x": random(4, 6), **dict(zip("abc", values, strict=False))} for values in arguments]
    check(model([operator], feeds[0]), *feeds, reference=onnx_runtime)


def test_the_shortest_input_is_learnt_enforced_and_used_to_simplify_shapes():
    nodes = [
        node("Conv", "x w", "a", strides=[5]),
        node("Conv", "a w", "b", strides=[2], name="second"),
        node("Pad", "b pads", "longer"),
        node("Slice", "longer zero last last", "c"),
        node("Add", "b c"),
    ]
    weights = {
        "w": random(1, 1, 10),
        "pads": ints(0, 0, 1, 0, 0, 0),
        "zero": ints(0),
        "last": ints(-1),
    }
    proto = model(nodes, {"x": (F32, [1, 1, "samples"])}, constants=weights)
    (_, _, samples), result, kinds = imported(proto)
    assert (result[2], kinds.count("check")) == (((samples - 10) // 5 - 9) // 2 + 1, 1)
    check(proto, {"x": random(1, 1, 55)}, {"x": random(1, 1, 99)}, reference=onnx_runtime)
    message = "'second'.*at least 55, but it is 54"
    with compiled(proto) as (library, _), pytest.raises(xnnc.Error, match=message):
        library.run({"x": random(1, 1, 54)})


def test_an_empty_selection_flows_through_later_nodes():
    nodes = [node("Compress", "x keep", "kept", axis=0), node("ReduceSum", "kept", keepdims=0)]
    feeds = [{"x": random(3, 2), "keep": np.array(keep, bool)} for keep in ([1, 0, 1], [0, 0, 0])]
    check(model(nodes, feeds[0], "kept y"), *feeds)


@pytest.mark.parametrize(
    ("op", "good", "bad", "message"),
    [
        ("Gather", ints(-4, 3), ints(0, 4), "out of range"),
        ("Reshape", ints(3, 8), ints(5, -1), "cannot reshape 24 elements"),
        ("Expand", ints(1, 6), ints(3, 6), "cannot broadcast"),
    ],
)
def test_a_bad_value_at_run_time_is_an_error_and_the_library_goes_on(op, good, bad, message):
    x = random(4, 6)
    proto = model([node(op, "x a")], {"x": x, "a": good})
    with compiled(proto) as (library, _):
        with pytest.raises(xnnc.Error, match=message):
            library.run({"x": x, "a": bad})
        (expected,) = onnx_runtime(proto, {"x": x, "a": good})
        np.testing.assert_array_equal(library.run({"x": x, "a": good})["y"], expected)
