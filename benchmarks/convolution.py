"""Time single convolutions on one thread, and print each as a share of the measured peak.

A warm layer runs again and again on the same buffers. A rotating one is a library with so many
copies of the layer, each with its own input, weights and output, that they overflow the caches.
"""

import argparse
import math
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from benchmarks.convolution_layers import NETWORKS, Convolution
from benchmarks.kernels import Array, WrongAnswer, make_model, median_seconds
from benchmarks.markdown import print_header, print_row, print_setting
from benchmarks.peaks import Peaks
from xnnc.core.options import BACKENDS

TYPES = {"f32": np.float32, "f16": np.float16, "qs8": np.int8, "qu8": np.uint8}
_QUICK = [NETWORKS["mobilenet_v1"][at] for at in (5, 14)] + [NETWORKS["resnet18"][4]]
_SPREAD = 74  # The standard deviation of uniform bytes.
_STEP_TOLERANCE = 2e-3  # Relative L2: a few results may round the other way.


def _operands(
    layer: Convolution, dtype: np.dtype, random: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Return an input, and the constants in the order that Conv or QLinearConv takes them."""
    image = (1, layer.size, layer.size, layer.inputs)
    if dtype.kind == "f":
        shapes = (image, layer.weight_shape, layer.outputs)
        x, weights, bias = (random.standard_normal(shape, np.float32) for shape in shapes)
        weights /= math.sqrt(layer.depth)
        return x.astype(dtype), {"weights": weights.astype(dtype), "bias": bias.astype(dtype)}
    limits = np.iinfo(dtype)
    x = random.integers(limits.min, limits.max, image, dtype, endpoint=True)
    weights = random.integers(limits.min + 1, limits.max, layer.weight_shape, dtype, endpoint=True)
    # As models have them: a scale for each channel if signed, and one in all if not.
    channels = layer.outputs if dtype.kind == "i" else ()
    one, middle = np.array(1, np.float32), np.array(limits.min + 128, dtype)
    return x, {
        "x_scale": one,
        "x_zero": middle,
        "weights": weights,
        "weight_scale": np.full(channels, 0.5 / _SPREAD / math.sqrt(layer.depth), np.float32),
        "weight_zero": np.full(channels, middle),
        "y_scale": one,
        "y_zero": middle,
        "bias": random.integers(-1000, 1000, layer.outputs, np.int32),
    }


def build(
    layer: Convolution, dtype: np.dtype, copies: int
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Return a model and its inputs. They are channels-last, so the transposes cancel."""
    random = np.random.default_rng(0)
    op = "Conv" if dtype.kind == "f" else "QLinearConv"
    window = {"strides": [layer.stride] * 2, "pads": [layer.window // 2] * 4, "group": layer.groups}
    nodes, feeds, constants = [], {}, {}
    for copy in range(copies):
        feeds[f"x{copy}"], operands = _operands(layer, dtype, random)
        named = {f"{name}{copy}": value for name, value in operands.items()}
        constants |= named
        nodes += [
            make_node("Transpose", [f"x{copy}"], [f"planes{copy}"], perm=[0, 3, 1, 2]),
            make_node(op, [f"planes{copy}", *named], [f"sums{copy}"], **window),
            make_node("Transpose", [f"sums{copy}"], [f"y{copy}"], perm=[0, 2, 3, 1]),
        ]
    return make_model(nodes, feeds, [f"y{copy}" for copy in range(copies)], constants), feeds


def macs_per_second(
    layer: Convolution, dtype: np.dtype, rotated_bytes: int, backend: str, scratch: Path
) -> float:
    copies = max(math.ceil(rotated_bytes / (layer.elements * dtype.itemsize)), 1)
    tolerance = None if dtype.kind == "f" else _STEP_TOLERANCE
    seconds = median_seconds(*build(layer, dtype, copies), scratch, backend, tolerance)
    return copies * layer.macs / seconds


def print_table(
    title: str,
    layers: Sequence[Convolution],
    peaks: dict[str, float],
    arguments: argparse.Namespace,
    scratch: Path,
) -> None:
    modes = {"warm": 0} | ({"rotating": arguments.rotate * 2**20} if arguments.rotate else {})
    columns = [(name, mode) for name in arguments.types for mode in modes]
    print_header([f"{title}, G MAC/s (of peak)", *map(" ".join, columns)])
    shares = defaultdict(list)
    for layer in layers:
        cells = []
        for name, mode in columns:
            dtype = np.dtype(TYPES[name])
            try:
                rate = macs_per_second(layer, dtype, modes[mode], arguments.backend, scratch)
            except WrongAnswer as detail:
                cells.append(f"wrong: {detail}")
            else:
                shares[name, mode].append(rate / peaks[name])
                cells.append(f"{rate / 1e9:.1f} ({rate / peaks[name]:.0%})")
        print_row([layer, *cells])
    means = (f"{statistics.geometric_mean(shares[c]):.0%}" if shares[c] else "" for c in columns)
    print_row(["geometric mean", *means])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.convolution", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    which.add_argument("--quick", action="store_true", help="three typical layers, warm only")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument(
        "--rotate", type=int, metavar="MiB", help="more than the caches (default: 64), or 0 to skip"
    )
    arguments = parser.parse_args(argv)
    if arguments.rotate is None:  # Compiling the copies of a layer takes seconds.
        arguments.rotate = 0 if arguments.quick else 64

    print_setting(["xnnc"])
    tables = {"layer": _QUICK} if arguments.quick else {n: NETWORKS[n] for n in arguments.networks}
    with tempfile.TemporaryDirectory() as folder:
        machine = Peaks(Path(folder))
        floats, integers = (machine.macs_per_second(integer=flag) for flag in (False, True))
        print(f"Peak G MAC/s: {floats / 1e9:.1f} in float32, {integers / 1e9:.1f} in integers")
        peaks = {"f32": floats, "f16": floats, "qs8": integers, "qu8": integers}
        for title, layers in tables.items():
            print_table(title, layers, peaks, arguments, Path(folder))


if __name__ == "__main__":
    main()
