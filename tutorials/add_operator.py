"""Teach xnnc an operator that ONNX lacks: Snake, an activation of audio models."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

import xnnc
from xnnc.core.errors import Unsupported
from xnnc.ir import ops
from xnnc.ir.graph import Tensor
from xnnc.relay_frontend.converters import CONVERTERS

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "tutorial" : 1]>
snake (float[batch, 64] x) => (float[batch, 64] y) {
    shifted = Add(x, x)
    y = tutorial.Snake<alpha = 0.5>(shifted)
}
"""


def snake(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """Inputs are positional and attributes are keywords. A node with any other is refused."""
    if alpha == 0:
        raise Unsupported("alpha must not be 0")
    wave = ops.apply("sin", x * alpha)
    return x + wave * wave / alpha


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the results")
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    model, library = onnx.parser.parse_model(MODEL), folder / "snake.so"

    try:
        xnnc.compile(model, library)
    except xnnc.Error as error:
        print(f"Before: {error}")

    CONVERTERS["tutorial.Snake"] = snake
    report = xnnc.compile(model, library, dump_ir=folder / "snake_ir")
    for step in report.steps:
        print(f"After: {step.name} computes {', '.join(report.nodes[at].op for at in step.nodes)}")

    x = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    with xnnc.load(library) as loaded:
        y = loaded.run({"x": x})["y"]
    print(f"Largest error against numpy: {np.abs(y - (2 * x + 2 * np.sin(x) ** 2)).max():.1e}")


if __name__ == "__main__":
    main()
