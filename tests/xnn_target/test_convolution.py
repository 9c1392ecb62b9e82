import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.batches import case, sprinkled, windows
from tests.support.checks import assert_close, onnx_runtime, random
from tests.xnn_target.cases import check_cases, run_cases, seeded


@st.composite
def convolutions(draw, op):
    axes = draw(st.sampled_from([2, 1]))

    def numbers(low, high, count=axes):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    window, strides = numbers(2, 4), numbers(1, 3)
    attributes = {"strides": strides, "dilations": numbers(1, 2), "pads": numbers(0, 2, 2 * axes)}
    if op == "Conv":
        groups, depth, width = draw(st.sampled_from([(1, 3, 17), (3, 2, 5), (4, 1, 2), (1, 9, 1)]))
        weights = random(groups * width, depth, *window)
    else:
        groups, depth, width = draw(st.sampled_from([(1, 3, 35), (1, 4, 3), (2, 2, 32)]))
        weights = random(groups * depth, width, *window)
        attributes["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in strides]
    x = random(*numbers(1, 2, 1), groups * depth, *numbers(7, 11))
    bias = draw(st.sampled_from([random(groups * width), None]))
    return case(op, x, weights, bias, group=groups, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@seeded
@given(data=st.data())
def test_random_convolutions(op, data):
    cases = data.draw(st.lists(convolutions(op), min_size=10, max_size=10))
    check_cases(cases, reference=onnx_runtime)


def test_pointwise_convolutions():
    weights, bias = random(24, 16, 1, 1), random(24)
    cases = [
        case("Conv", random(1, 16, 1, 1), weights, bias),
        case("Conv", random(2, 16, 5, 7), weights, bias),
        case("Conv", random(2, 16, 5, 7), weights, strides=[2, 2]),
    ]
    check_cases(cases, reference=onnx_runtime)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_depthwise_windows_keep_nan_and_infinity_to_themselves():
    geometries = [
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "pads": [2, 0, 1, 2], "dilations": [2, 3]},
        {"kernel_shape": [5, 5]},
        {"kernel_shape": [7, 7]},
        {"kernel_shape": [1, 1]},
        {"kernel_shape": [1, 1], "strides": [2, 2], "pads": [1, 0, 0, 1]},
        {"kernel_shape": [1, 2]},
        {"kernel_shape": [5], "pads": [4, 0]},
    ]
    cases = []
    for geometry in geometries:
        x = sprinkled(2, 19, *[11] * len(geometry["kernel_shape"]))
        cases.append(
            case("Conv", x, random(19, 1, *geometry["kernel_shape"]), group=19, **geometry)
        )
    for item, geometry, result in zip(cases, geometries, run_cases(cases), strict=True):
        taps = windows(item.fed[0], 0, **geometry)
        expected = np.einsum("tnc...,ct->nc...", taps, item.constants[0].reshape(19, -1))
        assert_close(result, expected.astype(np.float32))


def test_nan_passes_through_few_output_channels():
    x = sprinkled(1, 2, 6, 6, values=[np.nan])
    cases = [case("Conv", x, random(width, 2, 2, 2)) for width in (1, 2, 17)]
    cases += [case("ConvTranspose", x, random(2, width, 2, 2), strides=[2, 2]) for width in (1, 17)]
    check_cases(cases, reference=onnx_runtime)
