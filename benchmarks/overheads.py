"""Print Markdown tables of what xnnc costs besides a warm run: compiling, starting and calling.

Compiling and starting are each measured in a fresh process, imports included, with the files in
the page cache. Start-up is the time to import, load and give a first answer on one thread.
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx

import xnnc
from benchmarks.markdown import print_header, print_row, print_setting
from xnnc.toolchain.tools import ZIG

_REPEATS = 5

# Not getrusage for the process itself: that peak starts from the size of the one that forked it.
_MEASURED = """
import sys, time
start = time.perf_counter()
model, library, inputs = sys.argv[1:]
{program}
seconds = time.perf_counter() - start
print(seconds, next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
_COMPILE = "import xnnc; xnnc.compile(model, library)"
_START_XNNC = """
import numpy, xnnc
xnnc.load(library, threads=1).run(dict(numpy.load(inputs)))
"""
_START_ONNXRUNTIME = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(model, options).run(None, dict(numpy.load(inputs)))
"""
_ONE_OPERATOR = """
<ir_version: 10, opset_import: ["": 21]>
one_operator (float[8] x) => (float[8] y) { y = Relu(x) }
"""


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _measure(program: str, model: Path, library: Path, repeats: int) -> tuple[float, float]:
    """Return the median seconds and peak resident megabytes of a fresh Python process."""
    command = [sys.executable, "-c", _MEASURED.format(program=program)]
    files = [model, library, model.with_suffix(".npz")]
    rows = [list(map(float, _output_of(*command, *files).split())) for _ in range(repeats)]
    seconds, kibibytes = np.median(rows, axis=0)
    return seconds, kibibytes * 1024 / 1e6


def print_model_costs(models: list[Path], scratch: Path) -> None:
    sizes = ["model, MB", "library, MB", "compile, s", "compile peak, MB"]
    starts = ["start-up, ms", "onnxruntime's", "peak, MB", "onnxruntime's"]
    print_header(["model", *sizes, *starts])
    library = scratch / "model.so"
    for model in models:
        compile_seconds, compile_peak = _measure(_COMPILE, model, library, repeats=1)
        our_seconds, our_peak = _measure(_START_XNNC, model, library, _REPEATS)
        their_seconds, their_peak = _measure(_START_ONNXRUNTIME, model, library, _REPEATS)
        tenths = (model.stat().st_size / 1e6, library.stat().st_size / 1e6, compile_seconds)
        wholes = (compile_peak, 1e3 * our_seconds, 1e3 * their_seconds, our_peak, their_peak)
        print_row([model.stem, *(f"{x:.1f}" for x in tenths), *(f"{x:.0f}" for x in wholes)])


def print_fixed_costs(scratch: Path) -> None:
    library, program = scratch / "one_operator.so", scratch / "call_from_c"
    source = onnx.parser.parse_model(_ONE_OPERATOR)
    compiles = timeit.repeat(lambda: xnnc.compile(source, library), number=1, repeat=_REPEATS)

    headers = Path(xnnc.__file__).with_name("runtime_c")
    caller = Path(__file__).with_name("call_from_c.c")
    _output_of(ZIG, "cc", "-O2", "-I", headers, caller, library, "-o", program)
    from_c = float(_output_of(program)) / 1e9

    feed = {"x": np.zeros(8, np.float32)}
    with xnnc.load(library, threads=1) as model:
        runs, seconds = timeit.Timer(lambda: model.run(feed)).autorange()

    print_header(["one operator", "cost"])
    print_row(["compile, after imports", f"{statistics.median(compiles):.2f} s"])
    print_row(["library", f"{library.stat().st_size / 1e6:.2f} MB"])
    print_row(["a run from C", f"{from_c * 1e6:.2f} us"])
    print_row(["a run from Python", f"{seconds / runs * 1e6:.2f} us"])


def _write_bytecode() -> None:
    """Do for a checkout what pip did for ONNX Runtime, so that no start includes parsing."""
    package = Path(xnnc.__file__).parent
    for folder in (package, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="NAME.onnx, with NAME.npz beside it")
    arguments = parser.parse_args()
    _write_bytecode()
    print_setting(["xnnc", "onnxruntime"])
    with tempfile.TemporaryDirectory() as scratch:
        print_fixed_costs(Path(scratch))  # First, as it builds XNNPACK if that is not yet cached.
        print_model_costs(arguments.models, Path(scratch))


if __name__ == "__main__":
    main()
