"""Charts with a column for each step: its time, and the arena while it runs."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from xnnc.cli.page.markup import tag
from xnnc.cli.terminal import format_bytes
from xnnc.core.report import Report


def draw_times(report: Report, milliseconds: Sequence[float]) -> Element:
    longest = max(milliseconds, default=0) or 1
    boxes = (
        _box(report, (step, step), 0, taken / longest, f"step {step}: {taken:.3f} ms")
        for step, taken in enumerate(milliseconds)
    )
    return _chart(report, "times", f"{longest:.3f} ms", boxes)


def draw_arena(report: Report) -> Element:
    boxes = (
        _box(
            report,
            (block.first_step, block.last_step),
            block.offset / report.arena_bytes,
            block.bytes / report.arena_bytes,
            f"{format_bytes(block.bytes)} at offset {block.offset}, "
            f"steps {block.first_step} to {block.last_step}",
        )
        for block in report.blocks
    )
    return _chart(report, "arena", format_bytes(report.arena_bytes), boxes)


def _box(report: Report, steps: tuple[int, int], low: float, height: float, text: str) -> Element:
    """Span `steps`, in the first one's colour. `low` and `height` are shares of the chart's."""
    first, last = steps
    rectangle = tag(
        "rect",
        tag("title", text),
        x=f"{first / len(report.steps):.3%}",
        width=f"{(last + 1 - first) / len(report.steps):.3%}",
        y=f"{1 - low - height:.3%}",
        height=f"{height:.3%}",
        class_=report.steps[first].backend,
    )
    return tag("a", rectangle, href=f"#step-{first}")


def _chart(report: Report, name: str, top: str, boxes: Iterable[Element]) -> Element:
    steps = tag("figcaption", tag("span", "step 0"), tag("span", str(len(report.steps) - 1)))
    return tag("figure", tag("span", top), tag("svg", *boxes), steps, id=name)
