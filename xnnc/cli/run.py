"""Run a library on the arrays in an .npz file."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import xnnc
from xnnc.cli.arguments import add_library, add_threads
from xnnc.cli.terminal import print_table, shell_word
from xnnc.feeds import read_feeds, write_arrays
from xnnc.loader import Array, format_shape

_VALUES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library(parser)
    parser.add_argument("inputs", type=Path, metavar="INPUTS.npz", help="an array for each input")
    parser.add_argument("-o", "--output", type=Path, metavar="OUTPUTS.npz", help="save the outputs")
    add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    with xnnc.load(arguments.library, arguments.threads) as model:
        outputs = model.run(read_feeds(arguments.inputs, model.inputs))
    if arguments.output:
        _save(arguments.output, outputs)
        print(f"Wrote {shell_word(arguments.output)}")
    rows = [(n, str(a.dtype), format_shape(a.shape), _first_values(a)) for n, a in outputs.items()]
    print_table(rows, "<<<<")
    return 0


def _save(path: Path, outputs: dict[str, Array]) -> None:
    try:
        if path.exists() and not path.is_file():
            raise xnnc.Error(f"cannot write {path}: it is not a regular file")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".xnnc-") as folder:
            write_arrays(Path(folder, "outputs"), outputs)
            Path(folder, "outputs").replace(path)
    except OSError as error:
        raise xnnc.Error(f"cannot write {path}: {error.strerror}") from None


def _first_values(array: Array) -> str:
    values = np.ravel(array)[:_VALUES_SHOWN].tolist()
    words = [f"{value:.5g}" if isinstance(value, float) else str(value) for value in values]
    return " ".join(words) + (" ..." if array.size > _VALUES_SHOWN else "")
