"""One test: a model, its inputs, and how to compile and run it."""

import json
from dataclasses import dataclass

import numpy as np
import onnx


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list  # One library runs them all, in order.
    backend: str
    threads: int

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, folder / "model.onnx")
        for run, feed in enumerate(self.feeds):
            np.savez(folder / f"inputs{run}.npz", **feed)
        options = {"backend": self.backend, "threads": self.threads, "runs": len(self.feeds)}
        (folder / "options.json").write_text(json.dumps(options))

    @classmethod
    def load(cls, folder):
        options = json.loads((folder / "options.json").read_text())
        feeds = [dict(np.load(folder / f"inputs{run}.npz")) for run in range(options.pop("runs"))]
        return cls(onnx.load(folder / "model.onnx"), feeds, **options)

    def __str__(self):
        """Return the graph as text, with only the shape of each large constant."""
        graph = onnx.GraphProto()
        graph.CopyFrom(self.model.graph)
        graph.ClearField("value_info")
        for tensor in graph.initializer:
            if np.prod(tensor.dims) > 12:
                tensor.CopyFrom(
                    onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
                )
        opset = self.model.opset_import[0].version
        heading = f"opset {opset}, backend {self.backend}, threads {self.threads}"
        return f"{heading}\n{onnx.printer.to_text(graph)}"
