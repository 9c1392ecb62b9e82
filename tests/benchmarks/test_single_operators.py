"""The benchmarks build what they say, and refuse to time a wrong answer. No speed is asserted."""

import numpy as np
import pytest

from benchmarks import convolution, unary
from benchmarks.convolution_layers import Convolution
from benchmarks.kernels import WrongAnswer, median_seconds
from tests.support.checks import compiled


@pytest.mark.parametrize("dtype", convolution.TYPES.values())
def test_rotating_copies_have_their_own_weights_and_no_transposes(dtype):
    layer = Convolution(9, 32, 64, window=3, stride=2)
    model, feeds = convolution.build(layer, np.dtype(dtype), copies=3)
    with compiled(model, backend="xnnpack") as (library, report):
        assert [y.shape for y in library.run(feeds).values()] == 3 * [(1, 5, 5, 64)]
    assert sum(node.macs for node in report.nodes) == 3 * layer.macs
    assert report.weight_bytes >= 3 * np.prod(layer.weight_shape) * np.dtype(dtype).itemsize
    assert {step.backend for step in report.steps} == {"xnnpack"}


def test_values_are_checked_before_timing(tmp_path):
    model, feeds = unary.build("Tanh", 2**13, strided=True)
    assert median_seconds(model, feeds, tmp_path, "auto") > 0
    with pytest.raises(WrongAnswer):
        median_seconds(model, feeds, tmp_path, "auto", tolerance=0)
