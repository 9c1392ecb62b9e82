"""Answers to an ONNX model from implementations that share no code with xnnc."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from xnnc.core.errors import Error
from xnnc.loader import Array, format_shape
from xnnc.relative_error import relative_error

Feeds = Mapping[str, Array]

# Relative L2 error. Integers and bools must be equal.
_TOLERANCES = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2}
_NARROW_FLOAT_TOLERANCE = 5e-2


@dataclass(frozen=True)
class Comparison:
    """How one tensor compares with a reference."""

    name: str
    agrees: bool
    detail: str
    reference: str


def _run_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Fatal only: failures come back as exceptions.
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return list(session.run(None, dict(feeds)))


def _run_onnx_reference(model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
    with warnings.catch_warnings(action="ignore"):  # NaN and overflow are answers too.
        return list(ReferenceEvaluator(model).run(None, dict(feeds)))  # type: ignore[arg-type]


# The quick one is first. Each has faults, so a tensor is wrong only if neither agrees with it.
_RUNNERS: dict[str, Callable[[onnx.ModelProto, Feeds], list[Array]]] = {
    "ONNX Runtime": _run_onnxruntime,
    "onnx.reference": _run_onnx_reference,
}


class References:
    """Each reference's outputs for one model and its inputs, computed when first needed."""

    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Feeds,
        tolerance: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._model = model
        # ONNX Runtime would read a byte-swapped array as it lies.
        self._feeds = {n: a.astype(a.dtype.newbyteorder("="), copy=False) for n, a in feeds.items()}
        self._tolerance = tolerance
        self._progress = progress
        self._outputs: dict[str, dict[str, Array]] = {}
        self._failures: dict[str, str] = {}

    def compare(self, name: str, actual: Array) -> Comparison:
        """Return the comparison with the first reference that agrees, else with the first."""
        mismatches = []
        for reference in _RUNNERS:
            if (outputs := self._run(reference)) is not None:
                agrees, detail = _compare(actual, np.asarray(outputs[name]), self._tolerance)
                if agrees:
                    return Comparison(name, True, detail, reference)
                mismatches.append(Comparison(name, False, detail, reference))
        if not mismatches:
            reasons = "".join(f"\n  {name}: {why}" for name, why in self._failures.items())
            raise Error(f"no reference can run the model on these inputs:{reasons}")
        return mismatches[0]

    def _run(self, reference: str) -> dict[str, Array] | None:
        if reference not in self._outputs and reference not in self._failures:
            self._progress(f"running {reference}")
            try:
                values = _RUNNERS[reference](self._model, self._feeds)
            except Exception as error:  # Neither library has a base class for its errors.
                self._failures[reference] = " ".join(str(error).split())[:300]
            else:
                names = (output.name for output in self._model.graph.output)
                self._outputs[reference] = dict(zip(names, values, strict=True))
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
        tolerance = _TOLERANCES.get(actual.dtype.name, _NARROW_FLOAT_TOLERANCE)

    error = relative_error(actual, expected)
    if error == math.inf:
        return False, "NaN or infinity in other places"
    return error <= tolerance, f"relative L2 error {error:.1e}"
