"""Teach xnnc an operator that ONNX lacks: Snake, an activation of audio models."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

import xnnc
from xnnc.ir.elementwise import ELEMENTWISE, formula

# The one row. The compiler reads the table as it is imported, on the first use of `xnnc.compile`.
ELEMENTWISE["snake"] = formula(
    lambda f, x, *, alpha=1.0: x + f("square", f("sin", x * alpha)) / alpha,
    costly=True,
    onnx="tutorial.Snake",
)

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "tutorial" : 1]>
snakes (float[batch, 4] x) => (float[batch, 4] y) <float[4] weights = {-1, 0, 1, 2}> {
    offsets = tutorial.Snake(weights)
    shifted = Add(x, offsets)
    y = tutorial.Snake<alpha = 0.5>(shifted)
}
"""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the results")
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    model, library = onnx.parser.parse_model(MODEL), folder / "snake.so"

    report = xnnc.compile(model, library, dump_ir=folder / "snake_ir")
    for node in report.nodes:
        print(f"{node.op}: {node.backend}")
    for step in report.steps:
        print(f"{step.name} computes {', '.join(report.nodes[at].op for at in step.nodes)}")

    x, weights = np.random.default_rng(0).standard_normal((30, 4), np.float32), np.arange(-1, 3)
    shifted = x + weights + np.sin(weights) ** 2
    expected = shifted + 2 * np.sin(shifted / 2) ** 2
    with xnnc.load(library) as loaded:
        y = loaded.run({"x": x})["y"]
    print(f"Largest error against numpy: {np.abs(y - expected).max():.1e}")


if __name__ == "__main__":
    main()
