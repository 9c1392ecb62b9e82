"""Loads ONNX's cases, and judges one."""

import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import xnnc
from tests.differential.isolation import Died, isolated
from tests.support.guarded import GuardedModel

SUITES = ("node", "simple")
VERDICTS = ("passed", "inexact", "refused", "wrong", "crashed")

# The expected values of these cases carry more rounding error than the cases tolerate: xnnc's are
# nearer to a float64 evaluation. Within the absolute tolerance here, a case is only "inexact".
NOISY = {
    "test_dft_inverse": 2e-6,
    "test_dft_inverse_opset19": 2e-6,
}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float


@cache
def load(suite):
    with warnings.catch_warnings(action="ignore"):  # ONNX overflows on purpose to make its cases.
        found = load_model_tests(kind=suite)
    return sorted(map(_read, found), key=lambda case: case.name)


def _read(case):
    if case.model is not None:
        return Case(case.name, case.model, case.data_sets, case.rtol, case.atol)
    folder = Path(case.model_dir)
    data_sets = [
        [
            list(map(onnx.load_tensor, sorted(data.glob(f"{kind}_*.pb"))))
            for kind in ("input", "output")
        ]
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    return Case(case.name, onnx.load(folder / "model.onnx"), data_sets, case.rtol, case.atol)


def judge(cases, backend="auto"):
    """Return one of `VERDICTS` and the details for each case.

    They share a process of their own. If that dies, each is tried alone, to find which killed it.
    """
    try:
        return isolated(_judge_each, cases, backend)
    except Died as death:
        if len(cases) == 1:
            return [("crashed", str(death))]
    return [judge([case], backend)[0] for case in cases]


def _judge_each(cases, backend):
    with mock.patch("xnnc.loader.load", GuardedModel):
        return [_judge(case, backend) for case in cases]


def _judge(case, backend):
    try:
        prepared = xnnc.onnx_backend.prepare(case.model, backend=backend)
        answers = [prepared.run(inputs) for inputs, _ in case.data_sets]
    except xnnc.Error as error:
        return "refused", str(error)
    mismatch = _mismatch(case, answers, case.atol)
    if mismatch and case.name in NOISY and not _mismatch(case, answers, NOISY[case.name]):
        return "inexact", mismatch
    return "wrong" if mismatch else "passed", mismatch


def _mismatch(case, answers, atol):
    try:
        for answer, (_, outputs) in zip(answers, case.data_sets, strict=True):
            Runner.assert_similar_outputs(list(map(_array, outputs)), answer, case.rtol, atol)
    except AssertionError as error:
        return str(error) or "the outputs differ"
    return ""


def _array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )
