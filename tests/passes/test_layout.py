import pytest

from tests.passes.graphs import graph_of, op_names, planar_conv, weights
from xnnc.ir import ops
from xnnc.passes.layout import SINK_TRANSPOSES, transpose_to_reshape
from xnnc.passes.rewrite import rewrite


def laid_out(function, *shapes):
    graph = rewrite(graph_of(function, *shapes), *SINK_TRANSPOSES)
    return op_names(rewrite(graph, transpose_to_reshape))


def excite(x):
    return x * ops.apply("sigmoid", planar_conv(ops.reduce(x, kind="mean", axes=[2, 3])))


def shuffle(x):
    return ops.reshape(ops.transpose(ops.reshape(x, (2, 2, 2, 5, 6)), (0, 2, 1, 3, 4)), x.shape)


@pytest.mark.parametrize(
    ("between", "transposes"),
    [
        (lambda x: ops.apply("clamp", x * weights(4, 1, 1), low=0, high=6), 0),
        (lambda x: x + planar_conv(x), 0),
        (excite, 0),
        (lambda x: ops.concat(x, planar_conv(x), axis=1), 0),
        (lambda x: ops.narrow(x, 2, 1, 2, 2), 0),
        (lambda x: ops.pad(x, weights(), pads=[(0, 0), (0, 0), (1, 2), (3, 0)]), 0),
        (lambda x: ops.softmax(x, axis=1), 0),
        (lambda x: ops.take(x, ops.constant([0, 0, 1]), axis=3), 0),
        (lambda x: ops.reshape(-ops.reshape(x, (2, 4, 30)), x.shape), 0),
        (shuffle, 1),
        (lambda x: ops.reshape(ops.reshape(x, (2, 120)) * weights(120), x.shape), 2),
    ],
)
def test_transposes_between_convolutions(between, transposes):
    names = laid_out(lambda x: planar_conv(between(planar_conv(x))), (2, 3, 5, 6))
    assert names[0] == names[-1] == "transpose"
    assert names[1:-1].count("transpose") == transposes


def test_a_small_operand_does_not_turn_a_large_one():
    names = laid_out(lambda x, y: x + ops.transpose(y, (0, 2, 1)), (9, 3, 4), (1, 4, 3))
    assert names == ["transpose", "add"]


def test_moving_an_axis_of_length_one_is_free():
    assert laid_out(lambda x: ops.transpose(x, (1, 0, 2)), (1, 3, 4)) == []
