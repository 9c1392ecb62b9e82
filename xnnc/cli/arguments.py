"""Arguments that several commands take."""

import argparse
from pathlib import Path


def add_library(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path, metavar="MODEL.so", help="a compiled library")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, metavar="N", help="default: every CPU")


def add_input_shapes(parser: argparse._ActionsContainer, purpose: str) -> None:
    parser.add_argument(
        "--input-shape",
        dest="input_shapes",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help=f"{purpose}; may be repeated",
    )


def add_optional_inputs(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    inputs = source.add_argument(
        "inputs", type=Path, nargs="?", metavar="[INPUTS.npz]", help="default: seeded random inputs"
    )
    inputs.nargs = None  # Still optional, but argparse no longer gives up on it at the first flag.
    add_input_shapes(source, "the shape of a random input")


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition("=")
    sizes = [size.strip() for size in shape.split(",")] if shape else []
    if not (name and all(size.isdecimal() for size in sizes)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,3,224,224")
    return name, tuple(map(int, sizes))
