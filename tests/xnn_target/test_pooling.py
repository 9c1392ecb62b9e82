import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.batches import case, sprinkled, windows
from tests.support.checks import assert_close, ints, model, node, onnx_runtime, random
from tests.xnn_target.cases import check_cases, on_xnnpack, run_cases, seeded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pooled(op, x, count_include_pad=0, **geometry):
    """Compute a pool in numpy: ONNX Runtime and onnx.reference both drop NaN."""
    if op == "MaxPool":
        return windows(x, -np.inf, **geometry).max(0).astype(np.float32)
    counts = windows(np.ones_like(x), count_include_pad, **geometry).sum(0)
    return (windows(x, 0, **geometry).sum(0) / counts).astype(np.float32)


def check_pools(cases):
    for item, result in zip(cases, run_cases(cases), strict=True):
        assert_close(result, pooled(item.op, *item.fed, **item.attributes))


@st.composite
def pools(draw):
    window = draw(st.lists(st.integers(2, 5), min_size=1, max_size=2))
    attributes = {
        "kernel_shape": window,
        "strides": [draw(st.integers(1, size)) for size in window],
        "pads": [draw(st.integers(0, size // 2)) for size in window * 2],
    }
    op = draw(st.sampled_from(["MaxPool", "AveragePool"]))
    if op == "MaxPool":
        attributes["dilations"] = [draw(st.integers(1, 2)) for _ in window]
    else:
        attributes["count_include_pad"] = draw(st.integers(0, 1))
    lengths = [draw(st.integers(9, 12)) for _ in window]
    return case(op, sprinkled(2, draw(st.sampled_from([3, 1, 19])), *lengths), **attributes)


@seeded
@given(st.lists(pools(), min_size=14, max_size=14))
def test_random_pools_with_nan_and_infinity(cases):
    check_pools(cases)


def test_awkward_windows():
    x, same = sprinkled(1, 5, 9, 9), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    check_pools(
        [
            case("MaxPool", x, kernel_shape=[3, 3], dilations=[2, 2], pads=[2, 1, 2, 1]),
            case("MaxPool", x, kernel_shape=[7, 7], pads=[3, 3, 3, 3]),
            case(
                "MaxPool",
                np.full((1, 1, 1, 1), np.nan, np.float32),
                kernel_shape=[3, 2],
                pads=[1, 1, 1, 0],
            ),
            case("AveragePool", sprinkled(2, 5, 1, 9), **same),
            case("AveragePool", sprinkled(2, 5, 2, 9), **same),
            case("AveragePool", x, kernel_shape=[2, 2], dilations=[3, 2]),
            case("AveragePool", x, kernel_shape=[1, 1], strides=[2, 3]),
            case("AveragePool", random(1, 5, 9, 9), kernel_shape=[9, 9]),
        ]
    )


def test_sums_of_windows():
    x = random(2, 3, 8, 9)
    sizes = [[2, 2], [3, 2]]
    cases = [case("LpPool", x, kernel_shape=size, pads=[1, 0, 1, 1], p=2) for size in sizes]
    check_cases(cases, reference=onnx_runtime)


def test_max_pool_after_relu_keeps_nan_and_infinity():
    geometry = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    feed = {"x": sprinkled(1, 8, 12, 12)}
    proto = model([node("Relu", "x", "r"), node("MaxPool", "r", **geometry)], feed)
    expected = pooled("MaxPool", np.maximum(feed["x"], 0), **geometry)
    on_xnnpack(proto, feed, reference=lambda *_: [expected])


@pytest.mark.parametrize("window", [[2, 2], [3, 4]])
@pytest.mark.parametrize("outputs", ["values indices", "indices", "unpooled"])
def test_argmax_pooling_breaks_ties_in_reading_order(window, outputs):
    tiles = {"kernel_shape": window, "strides": window}
    nodes = [node("MaxPool", "x", "values indices", **tiles)]
    if outputs == "unpooled":
        nodes.append(node("MaxUnpool", "values indices", "unpooled", **tiles))
    feed = {"x": np.round(random(2, 5, 6, 8))}
    report = on_xnnpack(model(nodes, feed, outputs), feed, reference=onnx_runtime, runs_on=None)
    pooling = {index for step in report.steps if step.backend == "xnnpack" for index in step.nodes}
    assert pooling == set(range(len(nodes)))


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric"])
def test_bilinear_resize(mode):
    pairs = [((4, 5), (8, 10)), ((9, 7), (4, 11)), ((1, 1), (3, 2)), ((5, 6), (1, 1))]
    attributes = {"mode": "linear", "coordinate_transformation_mode": mode}
    cases = [
        case("Resize", random(2, 3, *old), None, None, ints(2, 3, *new), **attributes)
        for old, new in pairs
    ]
    check_cases(cases, reference=onnx_runtime)
