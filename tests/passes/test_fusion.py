import pytest

from tests.passes.graphs import conv, graph_of, op_names
from xnnc.ir import ops
from xnnc.ir.ops import apply
from xnnc.passes.fusion import Anchor, fuse
from xnnc.passes.rewrite import remove_dead

NORM = ["reduce", "subtract", "square", "reduce", "add", "rsqrt", "multiply"]


def mean(x, axis):
    return ops.reduce(x, kind="mean", axes=[axis])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: -(conv(x) + x), [["conv", "add", "negate"]]),
        (lambda x: (y := conv(x)) * apply("tanh", y), [["conv", "tanh", "multiply"]]),
        (lambda x: [y := conv(x), -y], [["conv"], ["negate"]]),
        (lambda x: conv(x) + conv(-x), [["conv"], ["negate"], ["conv", "add"]]),
        (lambda x: conv(x, filters=1) + x, [["conv"], ["add"]]),
        (lambda x: ops.transpose(conv(x), (0, 2, 1, 3)), [["conv", "transpose"]]),
        (lambda x: ops.move_axis(conv(x), 3, 1), [["conv"], ["transpose"]]),
        (lambda x: ops.normalize(-x, axes=[3], epsilon=1), [["negate", *NORM]]),
        (lambda x: x - mean(x, 1) - mean(x, 2), [["reduce"], ["subtract", "reduce", "subtract"]]),
        (lambda x: -ops.concat(-x, x, axis=1), [["negate", "concat"], ["negate"]]),
        (
            lambda x: [-(y := ops.move_axis(x, 3, 1)), y * 2],
            [["transpose", "negate"], ["transpose", "multiply"]],
        ),
        (lambda x: apply("exp", ops.narrow(x, 3, 0, 1)) + x, [["slice", "exp"], ["add"]]),
    ],
)
def test_groups(function, expected):
    graph = remove_dead(graph_of(function, (2, 5, 6, 4)))
    assert op_names(fuse(graph, {"conv": Anchor(epilogue=True)})) == expected
