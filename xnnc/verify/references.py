"""Answers to a model from implementations that share no code with xnnc."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from xnnc.core.errors import Error
from xnnc.core.relative_error import relative_error
from xnnc.loader import Array, format_shape
from xnnc.verify import tolerances

if TYPE_CHECKING:
    from torch.export import ExportedProgram

Feeds = Mapping[str, Array]
Outputs = dict[str, Array]
Runner = Callable[[Feeds], Outputs]


@dataclass(frozen=True)
class Comparison:
    """How one tensor compares with a reference."""

    name: str
    agrees: bool
    detail: str
    reference: str


def _run_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> Outputs:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It reads this as it is imported.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Fatal only: failures come back as exceptions.
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return _by_name(model, session.run(None, dict(feeds)))


def _run_onnx_reference(model: onnx.ModelProto, feeds: Feeds) -> Outputs:
    with warnings.catch_warnings(action="ignore"):  # NaN and overflow are answers too.
        return _by_name(model, ReferenceEvaluator(model).run(None, dict(feeds)))


def _by_name(model: onnx.ModelProto, values: Iterable[Any]) -> Outputs:
    return dict(zip((output.name for output in model.graph.output), values, strict=True))


def onnx_runners(model: onnx.ModelProto) -> dict[str, Runner]:
    """The quick one is first."""
    return {
        "ONNX Runtime": partial(_run_onnxruntime, model),
        "onnx.reference": partial(_run_onnx_reference, model),
    }


def run_litert(
    path: Path, inputs: Sequence[str], outputs: Sequence[str], feeds: Feeds, *, xnnpack: bool
) -> Outputs:
    """Run a TensorFlow Lite file, whose inputs and distinct outputs have these names in order."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    given = dict(zip((d["index"] for d in interpreter.get_input_details()), inputs, strict=True))
    for index, name in given.items():
        interpreter.resize_tensor_input(index, feeds[name].shape)
    interpreter.allocate_tensors()
    for index, name in given.items():
        interpreter.set_tensor(index, feeds[name])
    interpreter.invoke()
    results = dict.fromkeys(detail["index"] for detail in interpreter.get_output_details())
    return dict(zip(outputs, map(interpreter.get_tensor, results), strict=True))


def run_torch(program: "ExportedProgram", outputs: Sequence[str], feeds: Feeds) -> Outputs:
    """Run a program that `read_program` gave. An input that is not fed was fixed by the export."""
    import torch
    from torch.export.graph_signature import InputKind, TensorArgument

    def argument(value: Any) -> Any:
        if value.name not in feeds:
            return value.value
        tensor = torch.tensor(feeds[value.name])
        return tensor if isinstance(value, TensorArgument) else tensor.item()

    specs = program.graph_signature.input_specs
    with torch.no_grad():
        results = program.module()(
            *(argument(s.arg) for s in specs if s.kind == InputKind.USER_INPUT)
        )
    arrays = (np.asarray(result) for result in results if result is not None)
    return dict(zip(outputs, arrays, strict=True))


class References:
    """Each reference's outputs for one model and its inputs, computed when first needed.

    Each has faults, so a tensor is wrong only if none agrees with it.
    """

    def __init__(
        self,
        model: onnx.ModelProto | Mapping[str, Runner],
        feeds: Feeds,
        tolerance: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._runners = onnx_runners(model) if isinstance(model, onnx.ModelProto) else model
        # ONNX Runtime would read a byte-swapped array as it lies.
        self._feeds = {n: a.astype(a.dtype.newbyteorder("="), copy=False) for n, a in feeds.items()}
        self._tolerance = tolerance
        self._progress = progress
        self._outputs: dict[str, Outputs] = {}
        self._failures: dict[str, str] = {}

    def compare(self, name: str, actual: Array) -> Comparison:
        """Return the comparison with the first reference that agrees, else with the first."""
        mismatches = []
        for reference in self._runners:
            if (outputs := self._run(reference)) is not None:
                agrees, detail = _compare(actual, np.asarray(outputs[name]), self._tolerance)
                if agrees:
                    return Comparison(name, True, detail, reference)
                mismatches.append(Comparison(name, False, detail, reference))
        if not mismatches:
            reasons = "".join(f"\n  {name}: {why}" for name, why in self._failures.items())
            raise Error(f"no reference can run the model on these inputs:{reasons}")
        return mismatches[0]

    def _run(self, reference: str) -> Outputs | None:
        if reference not in self._outputs and reference not in self._failures:
            self._progress(f"running {reference}")
            try:
                self._outputs[reference] = self._runners[reference](self._feeds)
            except Exception as error:  # None of them has a base class for its errors.
                self._failures[reference] = " ".join(str(error).split())[:300]
        return self._outputs.get(reference)


def _compare(actual: Array, expected: Array, tolerance: float | None) -> tuple[bool, str]:
    if actual.shape != expected.shape:
        return False, f"shape {format_shape(actual.shape)}, not {format_shape(expected.shape)},"
    if actual.dtype != expected.dtype:
        return False, f"dtype {actual.dtype}, not {expected.dtype},"
    if tolerance is None:
        if "float" not in actual.dtype.name:
            differing = np.count_nonzero(actual != expected)
            return not differing, f"{differing} of {actual.size} values unequal"
        tolerance = tolerances.of_float_type(actual.dtype.name)

    error = relative_error(actual, expected)
    if error == math.inf:
        return False, "NaN or infinity in other places"
    return error <= tolerance, f"relative L2 error {error:.1e}"
