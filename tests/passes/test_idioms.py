import math

import pytest

from tests.passes.graphs import graph_of, op_names
from xnnc.ir import ops
from xnnc.ir.ops import apply
from xnnc.passes.idioms import IDIOMS, SPELLINGS
from xnnc.passes.rewrite import rewrite


def recognised(function, *shapes):
    return rewrite(rewrite(graph_of(function, *shapes), *SPELLINGS), *IDIOMS)


def erf_gate(x):
    return apply("erf", x / math.sqrt(2)) + 1


def tanh_gate(x):
    return 1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * apply("power", x, 3)))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu", lambda x: x * erf_gate(x) * 0.5),
        ("gelu", lambda x: x * 0.5 * erf_gate(x)),
        ("gelu", lambda x: x * (0.5 * erf_gate(x))),
        ("gelu_tanh", lambda x: 0.5 * x * tanh_gate(x)),
        (
            "gelu_tanh",
            lambda x: 0.5 * x * (1 + apply("tanh", x * 0.7978846 * (1 + 0.044715 * x * x))),
        ),
        ("silu", lambda x: apply("sigmoid", x) * x),
        ("hardswish", lambda x: x * apply("clamp", x * (1 / 6) + 0.5, low=0, high=1)),
        ("hardswish", lambda x: x * apply("clamp", x + 3, low=0, high=6) / 6),
        ("clamp", lambda x: apply("minimum", apply("maximum", x, 0), 6)),
        ("rsqrt", lambda x: 1 / apply("sqrt", x)),
    ],
)
def test_an_exported_form_becomes_one_operator(name, function):
    assert op_names(recognised(function, (2, 5))) == [name]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (apply("erf", x / 1.5) + 1),
        lambda x: x * (apply("erf", x / math.sqrt(2)) + 2),
        lambda x: x * apply("sigmoid", x * 1.702),
        lambda x: x * apply("clamp", x * 0.2 + 0.5, low=0, high=1),
        lambda x: -x * apply("sigmoid", x),
        lambda x: apply("maximum", x, math.nan),
    ],
)
def test_a_near_miss_is_left_alone(function):
    assert op_names(recognised(function, (2, 5))) == op_names(graph_of(function, (2, 5)))


def test_an_activation_keeps_a_scale_that_is_not_its_own():
    graph = recognised(lambda x: x * erf_gate(x), (3,))
    assert op_names(graph) == ["gelu", "multiply"]
    assert graph.nodes[-1].inputs[1].scalar == 2


def test_an_exported_layer_norm_takes_the_form_of_the_operator():
    def exported(x):
        centred = x - ops.reduce(x, kind="mean", axes=[-1])
        variance = ops.reduce(apply("power", centred, 2), kind="mean", axes=[-1])
        return centred / apply("sqrt", variance + 1e-5)

    direct = graph_of(lambda x: ops.normalize(x, axes=[-1], epsilon=1e-5), (2, 5))
    assert op_names(recognised(exported, (2, 5))) == op_names(direct)


ATTENTION_SHAPES = [(2, 3, 4), (2, 4, 5), (2, 5, 6), (1, 1, 5)]


def test_attention_gathers_its_scales_and_its_mask():
    def attend(q, k, v, mask):
        return ops.matmul(ops.softmax(mask + ops.matmul(q * 2, k * 3) / 4, axis=-1), v)

    graph = recognised(attend, *ATTENTION_SHAPES)
    assert op_names(graph) == ["transpose", "attention"]
    assert (len(graph.nodes[-1].inputs), graph.nodes[-1].attrs["scale"]) == (4, 1.5)


def test_attention_finds_a_scale_behind_a_transpose():
    def attend(q, k, v):
        return ops.matmul(ops.softmax(ops.matmul(q, ops.move_axis(k * 3, 1, 2)), axis=-1), v)

    (node,) = recognised(attend, (2, 3, 4), (2, 5, 4), (2, 5, 6)).nodes
    assert (node.op, node.attrs["scale"]) == ("attention", 3)


def test_an_activation_is_found_after_a_reshape():
    def silu(x):
        return (y := ops.reshape(x, (2, 3))) * apply("sigmoid", y)

    assert op_names(recognised(silu, (6,))) == ["silu"]


@pytest.mark.parametrize(("axis", "exposed"), [(-1, True), (-2, False)])
def test_attention_needs_private_weights_over_the_keys(axis, exposed):
    def attend(q, k, v, mask):
        chances = ops.softmax(ops.matmul(q, k) + mask, axis=axis)
        return [ops.matmul(chances, v), *[chances] * exposed]

    assert "attention" not in op_names(recognised(attend, *ATTENTION_SHAPES))
