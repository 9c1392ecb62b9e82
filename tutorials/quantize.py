"""Compile MobileNetV3-Large at three precisions, and compare size, speed and accuracy."""

import argparse
import statistics
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import xnnc
from tutorials import mobilenet_v3, photos

Pixels = NDArray[np.float32]


def evaluate(library: Path, images: Sequence[Pixels]) -> tuple[NDArray[np.float32], float]:
    """Return the logits for `images`, and the median seconds of a run on one thread."""
    with xnnc.load(library, threads=1) as model:
        logits = np.concatenate([model.run({"image": image})["logits"] for image in images])
        times = timeit.repeat(lambda: model.run({"image": images[0]}), number=1, repeat=30)
    return logits, statistics.median(times)


def explain(report: xnnc.Report) -> None:
    """Print what the compile found out about the error, as `xnnc compile` does."""
    if cost := report.precision:
        print(f"  {cost.error:.1%} error on {cost.samples} calibration photos; the worst layers:")
        for layer in cost.layers[:5]:
            outcome = "lowered" if layer.lowered else "left in float"
            print(f"  {layer.error:7.1%}  {layer.name} ({outcome})")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the libraries")
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)

    model = mobilenet_v3.pretrained()
    libraries = {
        name: folder / f"mobilenet_v3_large.{name}.so" for name in ("fp32", "fp16", "int8")
    }

    print("compiling fp32")
    xnnc.compile(model, libraries["fp32"])
    for precision in ("fp16", "int8"):
        print(f"compiling {precision}")
        # Typical inputs, prepared exactly as for a run. int8 takes its scales from them.
        calibration = ({"image": image} for image in photos.views(photos.CALIBRATION))
        library = libraries[precision]
        explain(xnnc.compile(model, library, precision=precision, calibration=calibration))

    # Judge on other photos: on the calibration ones, the error is flatteringly low.
    unseen = list(photos.views(photos.UNSEEN))
    results = {name: evaluate(library, unseen) for name, library in libraries.items()}
    exact, _ = results["fp32"]
    print(f"\nOn {len(unseen)} other photos:\n         size   latency    error  same top class")
    for name, (logits, seconds) in results.items():
        megabytes = libraries[name].stat().st_size / 1e6
        error = np.linalg.norm(logits - exact) / np.linalg.norm(exact)
        same = np.mean(logits.argmax(axis=1) == exact.argmax(axis=1))
        print(f"{name}  {megabytes:4.1f} MB  {seconds * 1e3:5.2f} ms  {error:7.2%}  {same:14.0%}")


if __name__ == "__main__":
    main()
