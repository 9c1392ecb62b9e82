"""Ranks a classifier's scores."""

from pathlib import Path

import numpy as np

from xnnc.cli.terminal import print_table
from xnnc.core.errors import Error
from xnnc.loader import Array, format_shape


def read_labels(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig", "replace").rstrip().splitlines()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def print_classes(output: Array, labels: list[str] | None, count: int, softmax: bool) -> None:
    if output.squeeze().ndim != 1:
        shape = format_shape(output.shape)
        raise Error(f"the first output has shape {shape}, which is not one row of scores")
    scores = output.ravel().astype(np.float64)
    if labels is not None and len(labels) != scores.size:
        raise Error(f"there are {len(labels)} labels for {scores.size} classes")
    if softmax:
        scores = np.exp(scores - np.logaddexp.reduce(scores))
    style = ".1%" if softmax else ".5g"
    best = np.argsort(-scores, kind="stable")[:count]
    print("Top classes:")
    print_table(
        [(f"{scores[i]:{style}}", str(i), labels[i] if labels else "") for i in best], ">><"
    )
