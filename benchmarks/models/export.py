"""Turns a PyTorch module into ONNX, through either of PyTorch's exporters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]
Tensors = dict[str, torch.Tensor]
# Writes a model to the path, and returns the inputs to time it on.
Recipe = Callable[[Path], Feed]


class Call(torch.nn.Module):
    """`function(module, *inputs)` as a module: picks the part of a model that is exported."""

    def __init__(self, module: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(self.module, *inputs)


@dataclass(frozen=True)
class Export:
    """A recipe for a PyTorch model. `dynamic` names the symbolic axes of its one input."""

    build: Callable[[], tuple[torch.nn.Module, Tensors]]
    dynamo: bool = True
    opset: int | None = None
    dynamic: Mapping[int, str] | None = None

    def __call__(self, path: Path) -> Feed:
        torch.manual_seed(0)
        module, inputs = self.build()
        options: dict[str, Any] = {}
        if self.dynamic and self.dynamo:
            (tensor,) = inputs.values()
            shapes = torch.export.ShapesCollection()
            shapes[tensor] = self.dynamic
            options["dynamic_shapes"] = shapes.dynamic_shapes(module, (tensor,))
        elif self.dynamic:
            options["dynamic_axes"] = dict.fromkeys(inputs, self.dynamic)
        with torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=["output"],
                opset_version=self.opset,
                dynamo=self.dynamo,
                external_data=False,
                verbose=False,
                **options,
            )
        onnx.checker.check_model(path)
        return {name: tensor.numpy() for name, tensor in inputs.items()}
