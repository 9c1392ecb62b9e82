"""What `auto` chooses on each kind of CPU. Libraries for other CPUs are compiled, not run."""

import numpy as np
import pytest

import xnnc
from tests.support.checks import model, node, random


def product(*, quantized):
    constants = {"q": random(256, 256, dtype=np.int8), "s": np.float32(0.1), "z": np.int8(0)}
    if not quantized:
        return model([node("MatMul", "x w")], {"x": random(64, 256)}, "y", {"w": random(256, 256)})
    nodes = [
        node("DequantizeLinear", "x s z", "real"),
        node("DequantizeLinear", "q s z", "w"),
        node("MatMul", "real w", "product"),
        node("QuantizeLinear", "product s z"),
    ]
    return model(nodes, {"x": random(64, 256, dtype=np.int8)}, constants=constants)


@pytest.mark.parametrize(
    ("target", "quantized", "backend"),
    [
        ("x86-64", False, "xnnpack"),
        ("x86-64-v2", False, "tvm"),
        ("x86-64-v3", False, "tvm"),
        ("x86-64-v3", True, "tvm"),
        ("x86-64-v3-vnni", True, "tvm"),
        ("x86-64-v4", False, "tvm"),
        ("x86-64-v4-vnni", True, "tvm"),
    ],
)
def test_choice(target, quantized, backend, tmp_path):
    report = xnnc.compile(product(quantized=quantized), tmp_path / "model.so", target=target)
    (placed,) = (item for item in report.nodes if item.op == "MatMul")
    assert placed.backend == backend
    assert ("faster" in (placed.reason or "")) == (backend == "tvm")
