"""Write forms of the standard models at batch 8, and of MiniLM at lengths 8 to 512."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.tools import onnx_model_utils

BATCH = 8
LENGTHS = (8, 16, 32, 64, 128, 256, 512)
_CLASSIFIERS = ("mobilenet_v2", "mobilenet_v3_large", "resnet18", "resnet50")


def write_batch(source: Path, destination: Path, batch: int) -> None:
    """Write a model of fixed shapes whose samples are the source's one, each shifted along."""
    feed = {
        name: np.concatenate([np.roll(sample, shift, axis=-1) for shift in range(batch)])
        for name, sample in np.load(source.with_suffix(".npz")).items()
    }
    model = onnx.load(source)
    graph = model.graph
    for name, array in feed.items():
        (value,) = (value for value in graph.input if value.name == name)
        for dim, length in zip(value.type.tensor_type.shape.dim, array.shape, strict=True):
            dim.dim_value = length
    # The exporter wrote the batch of 1 into the shape that flattens the features.
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in graph.initializer:
        if tensor.name in shapes:
            shape = np.array([batch, *numpy_helper.to_array(tensor)[1:]])
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_value = batch
    onnx_model_utils.fix_output_shapes(model)
    onnx.save(model, destination)
    np.savez(destination.with_suffix(".npz"), **feed)


def write_length(source: Path, destination: Path, length: int) -> None:
    """Copy a dynamic model, with its tokens cut or repeated to `length`."""
    shutil.copyfile(source, destination)
    feed = np.load(source.with_suffix(".npz"))
    resized = {name: np.resize(tokens, (1, length)) for name, tokens in feed.items()}
    np.savez(destination.with_suffix(".npz"), **resized)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models.sweep", description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that benchmarks.models wrote")
    parser.add_argument("folder", type=Path, help="for the results")
    arguments = parser.parse_args()
    models, folder = arguments.models, arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in _CLASSIFIERS:
        write_batch(models / f"{name}.onnx", folder / f"{name}_batch{BATCH}.onnx", BATCH)
    minilm = models / "minilm_dynamic.onnx"
    write_batch(minilm, folder / f"minilm_batch{BATCH}.onnx", BATCH)
    for length in LENGTHS:
        write_length(minilm, folder / f"minilm_dynamic_length{length:03}.onnx", length)


if __name__ == "__main__":
    main()
