"""Which calls a region becomes, and that the answers survive XNNPACK's own optimiser."""

import re

import numpy as np
import pytest

from tests.support.checks import ints, model, node, onnx_runtime, random
from tests.xnn_target.cases import on_xnnpack
from xnnc.ir import ops
from xnnc.ir.graph import SourceNode, constant, origin, trace
from xnnc.ir.weights import Weights
from xnnc.xnn_target import emit_region


@pytest.fixture
def emit(tmp_path):
    weights = Weights(tmp_path / "weights")

    def emit(function, *shapes, sources=()):
        region = trace(function, [(shape, np.float32) for shape in shapes])
        return emit_region("define", region, weights, sources)

    yield emit
    weights.close()


def calls(text):
    return [name for name in re.findall(r"xnn_define_(\w+)", text) if name != "tensor_value"]


def conv(x):
    ones, weights = [1] * (x.rank - 2), constant(random(2, *[3] * (x.rank - 2), 4))
    return ops.conv(x, weights, strides=ones, dilations=ones, pads=[(1, 1)] * len(ones), groups=1)


def clamp(x, low=0, high=6):
    return ops.apply("clamp", x, low=low, high=high)


def test_clamps_become_the_bounds_of_their_producer(emit):
    text = emit(lambda x: clamp(clamp(conv(x)), 7, 9), (1, 5, 5, 4))
    assert calls(text) == ["convolution_2d"]
    assert "/*bounds=*/7.0f, 7.0f" in text


def test_a_clamp_fuses_through_a_reshape(emit):
    text = emit(lambda x: clamp(conv(x)), (1, 5, 4))
    assert calls(text) == ["static_reshape", "convolution_2d", "static_reshape"]


@pytest.mark.parametrize("other_reader", [lambda y: y, lambda y: -y], ids=["output", "node"])
def test_a_clamp_stays_if_its_input_has_another_reader(emit, other_reader):
    text = emit(lambda x: (clamp(y := conv(x)), other_reader(y)), (1, 5, 5, 4))
    assert "xnn_unary_clamp" in text
    assert "/*bounds=*/-INFINITY, INFINITY" in text


def test_a_product_transposes_its_right_operand(emit):
    text = emit(lambda a, b: ops.matmul(a, ops.transpose(b, (0, 2, 1))), (2, 3, 4), (2, 5, 4))
    assert calls(text) == ["batch_matrix_multiply"]
    assert "XNN_FLAG_TRANSPOSE_B" in text


def test_a_transpose_stays_if_it_has_another_reader(emit):
    def function(a, b):
        return ops.matmul(a, turned := ops.transpose(b, (0, 2, 1))), turned

    text = emit(function, (2, 3, 4), (2, 5, 4))
    assert calls(text) == ["static_transpose", "batch_matrix_multiply"]
    assert "XNN_FLAG_TRANSPOSE_B" not in text


def test_a_name_from_the_model_is_only_an_escaped_literal(emit):
    def function(x):
        with origin([0]):
            return -x

    text = emit(function, (3,), sources=[SourceNode('*/ "\n', "Neg", "")])
    assert r"""  node = "Neg '\052/ \042\012'";""" in text.splitlines()


@pytest.mark.parametrize("outputs", ["y z", "y z padded convolved turned"])
def test_values_with_and_without_other_readers(outputs):
    nodes = [
        node("Pad", "x pads", "padded"),
        node("Conv", "padded w", "convolved", pads=[1, 1, 1, 1]),
        node("Clip", "convolved low high"),  # A range without 0 breaks XNNPACK's own fusion.
        node("Transpose", "b", "turned", perm=[1, 2, 0]),
        node("MatMul", "a turned", "z"),
    ]
    feed = {"x": random(1, 3, 6, 6), "a": random(2, 3, 4), "b": random(5, 2, 4)}
    constants = {"pads": ints(0, 0, 1, 2, 0, 0, 0, 1), "w": random(4, 3, 3, 3)}
    constants |= {"low": np.float32(0.5), "high": np.float32(2)}
    on_xnnpack(model(nodes, feed, outputs, constants), feed, reference=onnx_runtime)
