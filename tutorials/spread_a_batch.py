"""Spread one batch over threads, over a multiprocessing pool, and over Dask's workers."""

import argparse
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np

import xnnc

WORKERS, PARTS = 2, 8


def compile_network(library: Path) -> None:
    import onnx  # Here, so that the workers, which import this file, do without it.

    network = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        network (float[batch, 64] features) => (float[batch, 10] scores) {
            logits = MatMul(features, weights)
            scores = Softmax(logits)
        }""")
    weights = np.random.default_rng(0).standard_normal((64, 10), np.float32)
    network.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    xnnc.compile(network, library)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the library")
    library = parser.parse_args(argv).folder / "network.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    compile_network(library)

    batch = np.random.default_rng(1).standard_normal((10_000, 64), np.float32)
    parts = [{"features": rows} for rows in np.array_split(batch, PARTS)]
    answers = {}
    with xnnc.load(library, threads=1) as model:
        whole = model.run({"features": batch})["scores"]

        with ThreadPoolExecutor(WORKERS) as threads:
            answers["threads"] = list(threads.map(model.run, parts))

        with multiprocessing.Pool(WORKERS) as pool:
            answers["multiprocessing"] = pool.map(model.run, parts)

        tasks = [dask.delayed(model.run)(part) for part in parts]
        answers["Dask"] = list(dask.compute(*tasks, scheduler="processes", num_workers=WORKERS))

    for way, outputs in answers.items():
        scores = np.concatenate([output["scores"] for output in outputs])
        print(f"{way}: {len(scores)} rows, within {np.abs(scores - whole).max():.1g} of one run")


if __name__ == "__main__":
    main()
