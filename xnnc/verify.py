"""Checks a library against its model, and finds the first node at which it departs."""

import bisect
import itertools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

import xnnc
from xnnc.core.errors import Error
from xnnc.core.report import PrecisionReport, Report
from xnnc.emulated import load_or_emulate
from xnnc.feeds import make_feeds
from xnnc.loader import Array
from xnnc.originals import Original, read_original
from xnnc.references import Comparison, Feeds, References
from xnnc.relay_frontend.model_file import name_of, names_read

# Other inputs, and other kernels, round differently from those that the error was measured with.
_LOWERING_SLACK = 3
_LEAST_LOWERED_TOLERANCE = 1e-2
# By the start of an operator's name. A value that rounds the other way grows through later layers,
# and more so if it moves a range that is found at run time.
_ROUNDING_TOLERANCES = {"QuantizeLinear": 0.1, "QLinear": 0.1, "DynamicQuantize": 0.25}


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
    if lowering and tolerance is None:
        tolerance = _tolerance_for(lowering, is_seeded)
    if tolerance is None:
        tolerance = original.tolerance or _tolerance_of_operators(report)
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
    search = _Search(original.proto, report, feeds, tolerance, threads, progress)
    try:
        return Verdict(False, comparisons, search.first_departure())
    except Error as error:
        return Verdict(False, comparisons, f"the search for the first wrong node failed: {error}")


def _tolerance_of_operators(report: Report) -> float | None:
    """Return the tolerance of a model that rounds its activations itself, if it does."""
    operators = {node.op for node in report.nodes}
    found = (
        tolerance
        for prefix, tolerance in _ROUNDING_TOLERANCES.items()
        if any(op.startswith(prefix) for op in operators)
    )
    return max(found, default=None)


def _tolerance_for(lowering: PrecisionReport, is_seeded: bool) -> float:
    """Hold a library of lower precision to the error that its compile measured."""
    measured = max(lowering.worst_error, is_seeded * (lowering.seeded_error or 0))
    return max(_LOWERING_SLACK * measured, _LEAST_LOWERED_TOLERANCE)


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


class _Search:
    """Compiles the model again, as the library was, with tensors from inside it as outputs."""

    def __init__(
        self,
        model: onnx.ModelProto,
        report: Report,
        feeds: Feeds,
        tolerance: float | None,
        threads: int | None,
        progress: Callable[[str], None],
    ) -> None:
        self._model, self._report, self._feeds = model, report, feeds
        self._threads, self._progress = threads, progress
        nodes = model.graph.node
        self._last_reader = {name: i for i, node in enumerate(nodes) for name in names_read(node)}
        self._last_reader |= {output.name: len(nodes) for output in model.graph.output}
        self._producer = {
            name: index
            for index, node in enumerate(nodes)
            for name in node.output
            if name and name in self._last_reader and "Sequence" not in node.op_type
        }
        self._references = References(
            self._expose(list(self._producer)), feeds, tolerance, progress
        )

    def first_departure(self) -> str:
        if mismatch := self._first_mismatch(list(self._producer)):
            return self._blame(self._producer[mismatch.name], mismatch, "")

        # Exposing every tensor stops operators from fusing. So look again, at the tensors that
        # cross one cut through the graph at a time, which leaves fused all that comes before.
        found: dict[int, Comparison | None] = {}

        def is_wrong_after(cut: int) -> bool:
            live = [n for n, i in self._producer.items() if i <= cut < self._last_reader[n]]
            found[cut] = self._first_mismatch(live) if live else None
            return found[cut] is not None

        cut = bisect.bisect_left(range(len(self._model.graph.node)), True, key=is_wrong_after)
        if mismatch := found.get(cut):
            return self._blame(cut, mismatch, ", when compiled together with the nodes before it")
        return (
            "a fresh compile of this model agrees with the reference, so the library is damaged "
            "or from another version of xnnc; compile it again"
        )

    def _expose(self, names: Sequence[str]) -> onnx.ModelProto:
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self._model)
        del exposed.graph.output[:]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return exposed

    def _run(self, names: Sequence[str]) -> dict[str, Array]:
        self._progress(f"compiling again to look at {len(names)} of the model's tensors")
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "exposed.so")
            xnnc.compile(self._expose(names), library, **self._report.options)
            with load_or_emulate(library, self._threads, self._progress) as model:
                return model.run(self._feeds)

    def _first_mismatch(self, names: Sequence[str]) -> Comparison | None:
        outputs = self._run(names)
        comparisons = (self._references.compare(name, outputs[name]) for name in names)
        return next((comparison for comparison in comparisons if not comparison.agrees), None)

    def _blame(self, index: int, mismatch: Comparison, condition: str) -> str:
        node = self._model.graph.node[index]
        return (
            f"node {name_of(node)!r} ({node.op_type}) is the first to depart{condition}: "
            f"tensor {mismatch.name!r} has {mismatch.detail} against {mismatch.reference}"
        )
