"""Each test runs one library at several shapes, growing and shrinking."""

import numpy as np
import pytest

from tests.support.checks import ints, model, node, onnx_runtime, random
from tests.xnn_target.cases import on_xnnpack


def dynamic(*shape):
    return np.float32, shape


def test_images_of_any_batch_and_size():
    nodes = [
        node("Conv", "x dense bias", "a", pads=[1, 1, 1, 1], strides=[2, 2]),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise", "c", pads=[1, 1, 1, 1], group=8),
        node("Add", "b c", "d"),
        node("MaxPool", "d", "e", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("AveragePool", "e", "f", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("DepthToSpace", "f", blocksize=2),
    ]
    weights = {"dense": random(8, 3, 3, 3), "bias": random(8), "depthwise": random(8, 1, 3, 3)}
    proto = model(nodes, {"x": dynamic("n", 3, "h", "w")}, constants=weights)
    sizes = [(1, 8, 8), (3, 17, 9), (1, 1, 1), (0, 8, 8), (2, 30, 5), (1, 8, 8)]
    feeds = [{"x": random(n, 3, h, w)} for n, h, w in sizes]
    on_xnnpack(proto, *feeds, reference=onnx_runtime)


@pytest.mark.parametrize("batch", [2, "n"])
def test_sequences_of_any_length(batch):
    nodes = [node("Conv", "x w", "a", pads=[1, 1]), node("Relu", "a")]
    proto = model(nodes, {"x": dynamic(batch, 4, "t")}, constants={"w": random(6, 4, 3)})
    feeds = [{"x": random(2, 4, length)} for length in (5, 1, 40, 7)]
    on_xnnpack(proto, *feeds, reference=onnx_runtime)


def test_attention_over_any_number_of_tokens():
    nodes = [
        node("MatMul", "x w", "q"),
        node("Transpose", "q", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights x", "mixed"),
        node("Slice", "mixed start end axis"),
    ]
    constants = {"w": random(8, 32) / 8, "start": ints(2), "end": ints(7), "axis": ints(2)}
    proto = model(nodes, {"x": dynamic("n", "t", 8)}, constants=constants)
    sizes = [(1, 1), (2, 33), (0, 4), (4, 0), (3, 5)]
    on_xnnpack(proto, *({"x": random(n, t, 8)} for n, t in sizes), reference=onnx_runtime)


def test_concatenation_with_an_empty_part():
    inputs = {"a": dynamic(2, "n", 3), "b": dynamic(2, "m", 3)}
    proto = model([node("Concat", "a b a", axis=1)], inputs)
    sizes = [(2, 3), (0, 4), (4, 0), (0, 0), (1, 1)]
    on_xnnpack(proto, *({"a": random(2, n, 3), "b": random(2, m, 3)} for n, m in sizes))


def test_an_operand_is_not_overwritten_once_it_broadcasts():
    nodes = [
        node("Abs", "a", "c"),
        node("Add", "c b", "d"),
        node("Tanh", "d", "e"),
        node("Neg", "e"),
    ]
    proto = model(nodes, {"a": dynamic("n", "m", 1), "b": dynamic(1, 1, "m")})
    sizes = [(32, 1), (2, 3)]
    on_xnnpack(proto, *({"a": random(n, m, 1), "b": random(1, 1, m)} for n, m in sizes))


def test_one_branch_is_empty_and_another_is_not():
    nodes = [node("Softmax", "a", "y"), node("Softmax", "b", "z")]
    proto = model(nodes, {"a": dynamic(2, "n"), "b": dynamic(2, "m")}, "y z")
    feeds = [{"a": random(2, n), "b": random(2, m)} for n, m in [(3, 4), (0, 2), (2, 0)]]
    on_xnnpack(proto, *feeds, reference=onnx_runtime)


def test_lengths_of_the_same_symbols_are_not_empty_together():
    nodes = [
        node("Concat", "a b", "joined", axis=0),
        node("MatMul", "a turned", "products"),
        node("Softmax", "products", "y"),
    ]
    inputs = {"a": dynamic("n", 2), "b": dynamic("m", 2), "turned": dynamic(2, "m")}
    feeds = [
        {"a": random(n, 2), "b": random(m, 2), "turned": random(2, m)} for n, m in [(2, 3), (2, 0)]
    ]
    on_xnnpack(model(nodes, inputs, "y joined"), *feeds, reference=onnx_runtime)


def test_a_sum_over_an_axis_that_may_be_empty_is_generated():
    proto = model(
        [node("ReduceSum", "x axis")], {"x": dynamic(2, "n")}, constants={"axis": ints(1)}
    )
    feeds = [{"x": random(2, n)} for n in (3, 0, 1)]
    on_xnnpack(proto, *feeds, runs_on="tvm", reason="may be 0")
