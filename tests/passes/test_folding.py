import numpy as np
import pytest

from tests.passes.graphs import conv, graph_of, op_names, weights
from xnnc.ir import ops
from xnnc.passes.folding import FOLD_INTO_WEIGHTS
from xnnc.passes.rewrite import rewrite


def folded(function):
    return rewrite(graph_of(function, (1, 5, 6, 3)), *FOLD_INTO_WEIGHTS)


def padded(x, value, channels=0):
    pads = [(0, 0), (1, 2), (3, 4), (0, channels)]
    return ops.pad(x, ops.constant(value, np.float32), pads=pads)


def test_batch_norm_goes_into_the_weights():
    (node,) = folded(lambda x: (conv(x) - weights(4)) / 2 * weights(1, 4) + 1).nodes
    scale = weights(1, 4).array[0] / 2
    expected = weights(4, 1, 1, 3).array * scale.reshape(4, 1, 1, 1)
    np.testing.assert_allclose(node.inputs[1].array, expected, rtol=1e-6)
    np.testing.assert_allclose(node.inputs[2].array, 1 - weights(4).array * scale, rtol=1e-6)


def test_zero_padding_goes_into_the_convolution():
    (node,) = folded(lambda x: conv(padded(x, 0))).nodes
    assert node.attrs["pads"] == ((1, 2), (3, 4))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: [(y := conv(x)) * 2, y], ["conv", "multiply"]),
        (lambda x: conv(x) * weights(6, 1), ["conv", "multiply"]),
        (lambda x: conv(x) * np.inf, ["conv", "multiply"]),
        (lambda x: 1 - conv(x), ["conv", "subtract"]),
        (lambda x: conv(x, filters=1) + weights(4), ["conv", "add"]),
        (lambda x: conv(padded(x, 1)), ["pad", "conv"]),
        (lambda x: conv(padded(x, 0, channels=1)), ["pad", "conv"]),
    ],
)
def test_what_must_stay(function, expected):
    assert op_names(folded(function)) == expected


def test_repeated_and_dead_nodes_go():
    assert op_names(folded(lambda x: [x * 5, -x + -x][1])) == ["negate", "add"]
