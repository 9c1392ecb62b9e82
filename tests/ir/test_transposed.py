import numpy as np
import pytest

from tests.support.checks import check, onnx_runtime, random, single


@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ((3, 3), {"strides": [2, 2], "pads": [1, 0, 0, 1], "output_padding": [1, 0]}),
        ((4, 2), {"strides": [2, 2], "group": 2}),
        ((2, 3), {"strides": [5, 1], "dilations": [1, 2]}),
        ((5, 4), {"strides": [4, 3], "dilations": [6, 2], "group": 2}),
    ],
)
def test_nan_and_infinity_reach_only_their_own_windows(window, attributes):
    x = random(2, 4, 5, 4)
    x[0, 1, 2, 1], x[1, 2, 0, 3] = np.nan, np.inf
    case = single("ConvTranspose", x, random(4, 3, *window), **attributes)
    check(*case, reference=onnx_runtime, runs_on="tvm", backend="tvm")
