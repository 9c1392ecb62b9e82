"""Float operators on the DSP's scalar unit."""

import numpy as np
import pytest

from tests.support.checks import check, floats, ints, onnx_runtime, random, single

pytestmark = pytest.mark.usefixtures("free_transfer")

IMAGE = random(1, 5, 7, 6)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}

CASES = {
    "conv": single("Conv", IMAGE, random(7, 5, 3, 2), random(7), **WINDOW),
    "wide_conv": single("Conv", random(1, 33, 12, 12), random(35, 33, 3, 3), pads=[1] * 4),
    "depthwise": single("Conv", IMAGE, random(5, 1, 3, 2), group=5, **WINDOW),
    "conv_transpose": single("ConvTranspose", IMAGE, random(5, 3, 3, 2), random(3), **WINDOW),
    "gemm": single("Gemm", random(3, 37), random(37, 11), random(11)),
    **{op: single(op, IMAGE, random(5, 1, 6), fed=2) for op in ("Add", "Sub", "Mul", "Min", "Max")},
    **{op: single(op, IMAGE, **WINDOW) for op in ("AveragePool", "MaxPool")},
    "mean": single("ReduceMean", IMAGE, ints(2, 3)),
    "concat": single("Concat", IMAGE, random(1, 2, 7, 6), fed=2, axis=1),
    "pad": single("Pad", IMAGE, ints(0, 1, 2, 0, 0, 0, 1, 3)),
    "slice": single("Slice", IMAGE, ints(1, 5), ints(4, 0), ints(1, 3), ints(1, -2)),
    "transpose": single("Transpose", IMAGE, perm=[2, 0, 3, 1]),
    **{
        mode: single("Resize", IMAGE, None, None, ints(1, 5, 11, 4), mode=mode)
        for mode in ("linear", "nearest")
    },
    "depth_to_space": single("DepthToSpace", random(1, 12, 3, 5), blocksize=2),
    "clip": single("Clip", IMAGE, floats(-1)[0], floats(1)[0]),
    **{op: single(op, IMAGE * 4) for op in ("Relu", "HardSwish", "Sigmoid", "Tanh", "Softmax")},
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    check(*CASES[name], runs_on="hexagon", reference=onnx_runtime, offload="hexagon-float")


def test_plain_offload_leaves_float_on_the_cpu():
    report = check(*CASES["conv"], reason="hexagon-float", offload="hexagon")
    assert "hexagon" not in {step.backend for step in report.steps}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (single("Asin", np.tanh(IMAGE)), "no kernel for asin on float32"),
        (single("Relu", IMAGE.astype(np.float64)), "no kernel for clamp on float64"),
    ],
)
def test_refusal(case, reason):
    check(*case, runs_on="tvm", reason=reason, offload="hexagon-float", backend="tvm")
