"""Decides whether a library agrees with its model, and says why if it does not."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xnnc.core.errors import Error
from xnnc.core.report import Report
from xnnc.emulated import load_or_emulate
from xnnc.feeds import make_feeds
from xnnc.verify import tolerances
from xnnc.verify.originals import Original, read_original
from xnnc.verify.references import Comparison, Feeds, References
from xnnc.verify.search import Search


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    outputs: tuple[Comparison, ...]
    cause: str | None  # Where the library departs from the model, even if the outputs hide it.


def verify(
    model: str | os.PathLike[str],
    library: str | os.PathLike[str],
    feeds: Feeds | None = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    tolerance: float | None = None,
    threads: int | None = None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Verdict:
    """Compare `library` with `model` on `feeds`, or on seeded inputs of `input_shapes`."""
    original = read_original(Path(model))
    with load_or_emulate(library, threads, progress) as loaded:
        report = loaded.report
        if difference := _interface_difference(original, report):
            return Verdict(False, (), difference)
        is_seeded = feeds is None
        if feeds is None:
            feeds = make_feeds(report.inputs, input_shapes or {}, original.index_ranges)
        outputs = loaded.run(feeds)

    changed = _first_changed_node(original, report)
    lowering = report.precision if report.precision and report.precision.layers else None
    if tolerance is None:
        tolerance = tolerances.of_lowering(lowering, is_seeded) if lowering else original.tolerance
    references = References(original.runners, feeds, tolerance, progress)
    try:
        comparisons = tuple(references.compare(name, array) for name, array in outputs.items())
    except Error:
        if changed:
            return Verdict(False, (), changed)
        raise
    agrees = all(comparison.agrees for comparison in comparisons)
    if changed:
        # A tolerance wide enough for rounded weights could hide different ones.
        return Verdict(agrees and not lowering, comparisons, changed)
    if lowering and tolerance is not None:
        return Verdict(agrees, comparisons, _explain_lowering(report, tolerance, is_seeded, agrees))
    if agrees:
        return Verdict(True, comparisons, None)
    if original.proto is None:
        cause = (
            "the outputs differ; only an ONNX or PyTorch model is searched for the node at fault"
        )
        return Verdict(False, comparisons, cause)
    search = Search(original.proto, report, feeds, tolerance, threads, progress)
    try:
        return Verdict(False, comparisons, search.first_departure())
    except Error as error:
        return Verdict(False, comparisons, f"the search for the first wrong node failed: {error}")


def _explain_lowering(report: Report, tolerance: float, is_seeded: bool, agrees: bool) -> str:
    """Every layer departs a little, so there is no first wrong node to search for."""
    assert report.precision
    precision = report.options["precision"]
    text = (
        f"the library has precision {precision}, whose error was {report.precision.error:.1e} "
        f"when compiling, and it is held to {tolerance:.1e}"
    )
    if is_seeded and precision == "int8":
        return f"{text}; random inputs are unlike its calibration data, so real ones tell more"
    if agrees:
        return text
    worst = [repr(layer.name) for layer in report.precision.layers if layer.lowered][:3]
    return (
        f"{text}; its most sensitive layers are {', '.join(worst)}; calibrate on inputs like these"
    )


def _interface_difference(original: Original, report: Report) -> str | None:
    for kind, declared, built in (
        ("inputs", original.inputs, report.inputs),
        ("outputs", original.outputs, report.outputs),
    ):
        names = [info.name for info in built]
        if set(names) != set(declared):
            return f"the library is of another model: its {kind} are {names}, not {declared}"
    return None


def _first_changed_node(original: Original, report: Report) -> str | None:
    for source, built in itertools.zip_longest(original.nodes, report.nodes):
        if source is None:
            return f"the library is of another model: it also has node {built.name!r} ({built.op})"
        if built is None or (source.op, source.digest) != (built.op, built.digest):
            return (
                f"the library is of another model: node {source.name!r} ({source.op}) is the "
                "first whose operator, attributes or weights differ"
            )
    return None
