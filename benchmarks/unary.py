"""Time unary float32 operators on one thread, and print each as a share of a copy's bandwidth.

Contiguous operands are whole tensors. Strided ones are the first half of each row of a tensor twice
as wide. The copy is contiguous, and of the same size, so it runs from the same level of cache.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from benchmarks.kernels import Array, WrongAnswer, make_model, median_seconds
from benchmarks.markdown import print_header, print_row, print_setting
from benchmarks.peaks import Peaks
from xnnc.core.options import BACKENDS

_ANY, _POSITIVE = (-4, 4), (0.01, 16)
# The range of each operator's inputs.
OPERATORS = {
    **dict.fromkeys(["Abs", "Neg", "Relu", "LeakyRelu", "Floor", "Round", "HardSwish"], _ANY),
    **dict.fromkeys(["Sqrt", "Reciprocal", "Log"], _POSITIVE),
    **dict.fromkeys(["Exp", "Sigmoid", "Tanh", "Elu", "Erf", "Gelu", "Softplus", "Sin"], _ANY),
}
SIZES = {"8 KiB": 2**13, "128 KiB": 2**17, "2 MiB": 2**21, "64 MiB": 2**26}  # Of the result.
_QUICK = ["Abs", "HardSwish", "Sigmoid", "Gelu"]
_ROW = 256  # Elements.


def build(op: str, size: int, *, strided: bool) -> tuple[onnx.ModelProto, dict[str, Array]]:
    low, high = OPERATORS[op]
    shape = (size // 4 // _ROW, 2 * _ROW if strided else _ROW)
    feeds = {"x": np.random.default_rng(0).random(shape, np.float32) * (high - low) + low}
    bounds = {"starts": np.array([0]), "ends": np.array([_ROW]), "axes": np.array([1])}
    nodes = [make_node("Slice", ["x", *bounds], ["rows"]), make_node(op, ["rows"], ["y"])]
    return make_model(nodes, feeds, ["y"], bounds), feeds


def _cell(op: str, size: int, strided: bool, backend: str, limit: float, scratch: Path) -> str:
    try:
        rate = 2 * size / median_seconds(*build(op, size, strided=strided), scratch, backend)
    except WrongAnswer as detail:
        return f"wrong: {detail}"
    return f"{rate / 1e9:.1f} ({rate / limit:.0%})"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.unary", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--operators", nargs="+", choices=OPERATORS, default=list(OPERATORS))
    which.add_argument("--quick", action="store_true", help="four typical operators")
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    arguments = parser.parse_args(argv)

    print_setting(["xnnc"])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        peaks = Peaks(scratch)
        limits = {size: peaks.bytes_per_second(size) for size in SIZES.values()}
        for layout, strided in (("contiguous", False), ("strided", True)):
            print_header([f"{layout}, GB/s read and written (of a copy's)", *SIZES])
            print_row(["copy", *(f"{limit / 1e9:.1f}" for limit in limits.values())])
            for op in _QUICK if arguments.quick else arguments.operators:
                cells = (
                    _cell(op, size, strided, arguments.backend, limit, scratch)
                    for size, limit in limits.items()
                )
                print_row([op, *cells])


if __name__ == "__main__":
    main()
