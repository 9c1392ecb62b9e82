"""Shape inference, folding and tracing of the operators."""

import numpy as np
import pytest

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.graph import constant, folding_up_to, origin, parameter, tracing
from xnnc.ir.limits import FOLD_GROWTH_LIMIT

F32 = np.float32
WINDOW = {"strides": [2, 2], "dilations": [1, 1], "pads": [(1, 1), (1, 1)]}


@pytest.fixture
def nodes():
    with tracing() as traced:
        yield traced


def kinds(nodes):
    return [node.op for node in nodes]


def test_constants_fold_and_views_share_their_memory(nodes):
    weights = np.arange(24, dtype=F32).reshape(2, 3, 4)
    moved = ops.transpose(constant(weights), (2, 0, 1))
    assert np.shares_memory(moved.data, weights)
    total = ops.reduce(ops.narrow(moved, 0, 3, 2, -2) * 2, kind="sum", axes=[1, 2])
    assert total.data.ravel().tolist() == [2 * weights[..., i].sum() for i in (3, 1)]
    assert nodes == []


def test_folding_does_not_make_big_constants_unless_asked(nodes):
    assert ops.iota(FOLD_GROWTH_LIMIT + 1).data is None
    with folding_up_to(2 * FOLD_GROWTH_LIMIT):
        assert ops.iota(FOLD_GROWTH_LIMIT + 1).is_constant
    assert kinds(nodes) == ["iota"]


def test_shape_arithmetic_stays_symbolic(nodes):
    n = dims.symbol("n")
    shape = ops.concat(constant([n, 6]), constant([-1]), axis=0)
    halved = ops.where(ops.apply("equal", shape, -1), 1, shape * 4 / 2)
    assert halved.data.tolist() == [2 * n, 12, 1]
    assert ops.to_dim(ops.reduce(halved, kind="prod", axes=[0]), 0, 2**62) == 24 * n
    assert nodes == []


def test_integer_division_rounds_toward_zero_and_a_mean_does_not_overflow(nodes):
    assert (constant([7, -7, 7, 1]) / constant([2, 2, -2, 0])).data.tolist() == [3, -3, -3, 0]
    assert ops.reduce(constant([100] * 200, np.int8), kind="mean", axes=[0]).scalar == 100


def test_what_cannot_be_proved_is_checked_at_run_time(nodes):
    n, m = dims.symbol("n"), dims.symbol("m")
    assert ops.reshape(parameter((n, 6), F32), (n, -1, 2)).shape == (n, 3, 2)
    assert kinds(nodes) == ["reshape"]
    ops.matmul(parameter((2, n), F32), parameter((m, 3), F32))
    assert kinds(nodes)[1] == "check"
    assert nodes[1].attrs["values"] == (n, m)


def test_transposes_and_reshapes_cancel(nodes):
    x = parameter((2, 3, 4), F32)
    assert ops.move_axis(ops.move_axis(x, 1, -1), -1, 1) is x
    assert ops.reshape(ops.reshape(x, [-1]), x.shape) is x


def test_windows_on_dynamic_images(nodes):
    n = dims.symbol("n", 1)
    x, weights = parameter((1, 2 * n, 9, 4), F32), parameter((6, 3, 3, 2), F32)
    y = ops.conv(x, weights, groups=2, **WINDOW)
    assert y.shape == (1, n, 5, 6)
    assert ops.count_macs(y.producer) == n * 5 * 6 * 18
    assert ops.conv_transpose(x, weights, groups=2, **WINDOW).shape == (1, 4 * n - 1, 17, 6)


def test_a_composite_inlines_to_its_definition_and_keeps_its_source(nodes):
    with origin([7]):
        node = ops.softmax(parameter((2,), F32), axis=0).producer
    assert (node.op, node.sources) == ("softmax", (7,))
    (result,) = ops.inline(node.attrs["body"], [constant(np.log([1, 3]), F32)])
    np.testing.assert_allclose(result.data, [0.25, 0.75], rtol=1e-6)


def test_a_loop_widens_only_the_dimensions_that_change(nodes):
    row = parameter((1, 3), F32)
    grown, scanned = ops.loop(5, [row], lambda i, x: [ops.concat(x, row, axis=0), row * 2])
    assert nodes[-1].attrs["defines"] == grown.shape[:1]
    assert (grown.shape[1], scanned.shape) == (3, (5, 1, 3))
    assert row in nodes[-1].attrs["body"].captures


def test_branches_merge_their_shapes(nodes):
    a, b = parameter((2, 3), F32), parameter((4, 3), F32)
    (either,) = ops.branch(parameter((), bool), lambda: [a], lambda: [b])
    assert either.shape == (*nodes[-1].attrs["defines"], 3)
    assert ops.branch(constant(False), lambda: [a], lambda: [b]) == (b,)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + parameter((4,), F32), "cannot broadcast lengths 3 and 4"),
        (lambda x: x + parameter((3,), np.int32), "operands of one type"),
        (lambda x: ops.reshape(x, (4, -1)), "cannot reshape 6 elements"),
        (lambda x: ops.transpose(x, (0, 0)), "not a permutation"),
        (lambda x: ops.concat(x, parameter((), F32), axis=0), "cannot concatenate"),
        (lambda x: ops.reduce(x, kind="sum", axes=[2]), "axis 2 is out of range"),
        (lambda x: ops.check_index(constant([0, 3]), length=3), "index 3 is out of range"),
        (lambda x: ops.top_k(x, k=4, largest=True), "top 4 of 3"),
        (lambda x: ops.broadcast(x, (2**40, 2, 3)), "over the limit"),
        (lambda x: ops.with_rank(x, 33), "rank 33 is over the limit"),
    ],
)
def test_bad_operands_are_refused(nodes, build, message):
    with pytest.raises(Unsupported, match=message):
        build(parameter((2, 3), F32))
