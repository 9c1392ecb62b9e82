"""The page's sections."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from xnnc.cli.page.charts import draw_arena, draw_times
from xnnc.cli.page.graph import draw_graph
from xnnc.cli.page.markup import Content, bar, chip, table, tag
from xnnc.cli.terminal import format_bytes, plural
from xnnc.core.report import Report
from xnnc.loader import format_shape

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Profile:
    milliseconds: Sequence[float]  # For each step. A DSP's kernels are timed with their call.
    conditions: str


def render_page(title: str, report: Report, profile: Profile | None = None) -> str:
    style = Element("style")
    style.text = Path(__file__).with_name("style.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        style,
    )
    charts = [
        _section("Time by step", *_times(report, profile)),
        _section("Memory plan", *_memory(report)),
    ]
    body = tag(
        "body",
        tag("header", tag("h1", title), *_summary(report)),
        tag("div", *charts, class_="columns"),
        _section("Not on the first-choice back end", _fallbacks(report)),
        _section("Graph", tag("div", draw_graph(report), _nodes(report), id="graph")),
        _section("Steps", _steps(report, profile)),
    )
    html = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!DOCTYPE html>\n{html}\n"


def _section(title: str, *children: Element) -> Element:
    return tag("section", tag("h2", title), *children)


def _count(macs: int) -> str:
    return f"{macs:,}" if macs else ""


def _summary(report: Report) -> Iterator[Element]:
    facts = [(name, str(value)) for name, value in report.options.items() if value]
    facts.append(("weights", format_bytes(report.weight_bytes)))
    if report.precision:
        facts.append(("error against float", f"{report.precision.error:.2%}"))
    for kind, tensors in (("input", report.inputs), ("output", report.outputs)):
        facts += ((kind, f"{t.name}: {t.dtype} {format_shape(t.shape)}") for t in tensors)
    yield tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in facts))

    total = sum(node.macs for node in report.nodes)
    legend = []
    for backend in sorted({node.backend for node in report.nodes}, reverse=True):
        macs = [node.macs for node in report.nodes if node.backend == backend]
        share = f", {sum(macs) / total:.1%} of MACs" if sum(macs) else ""
        legend.append(tag("span", chip(backend), f" {plural(len(macs), 'node')}{share}"))
    yield tag("p", *legend, class_="legend")


def _times(report: Report, profile: Profile | None) -> Iterator[Element]:
    if profile is None:
        yield tag("p", "Not profiled. Add --profile to run the library and time each step.")
        return
    yield tag("p", f"{sum(profile.milliseconds):.3f} ms in all: {profile.conditions}.")
    if report.steps:
        yield draw_times(report, profile.milliseconds)


def _memory(report: Report) -> Iterator[Element]:
    if not (report.arena_bytes and report.blocks):
        yield tag("p", "No tensor of fixed size passes between steps.")
        return
    size = format_bytes(sum(block.bytes for block in report.blocks))
    tensors, arena = plural(len(report.blocks), "tensor"), format_bytes(report.arena_bytes)
    yield tag("p", f"An arena of {arena} holds {tensors} of {size} in all, by offset and step.")
    yield draw_arena(report)


def _fallbacks(report: Report) -> Element:
    groups = defaultdict(list)
    for position, node in enumerate(report.nodes):
        if node.reason and node.backend != "folded":
            groups[node.backend, node.reason].append(position)
    rows: list[list[Content]] = [
        [
            tag("a", plural(len(found), "node"), href=f"#node-{found[0]}"),
            ", ".join(dict.fromkeys(report.nodes[at].op for at in found)),
            chip(backend),
            reason,
        ]
        for (backend, reason), found in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    columns = {"": "number", "Operators": "name", "Runs on": "short", "Reason": "prose"}
    return table(columns, rows, "fallback") if rows else tag("p", "None.")


def _nodes(report: Report) -> Element:
    steps = {node: number for number, step in enumerate(report.steps) for node in step.nodes}
    rows: list[list[Content]] = [
        [
            node.op,
            node.name,
            chip(node.backend),
            tag("a", str(steps[at]), href=f"#step-{steps[at]}") if at in steps else "",
            _count(node.macs),
            node.reason or "",
        ]
        for at, node in enumerate(report.nodes)
    ]
    columns = {"Operator": "short", "Node": "name", "Runs on": "short", "Step": "index"}
    return table(columns | {"MACs": "number", "Reason": "text"}, rows, "node")


def _steps(report: Report, profile: Profile | None) -> Element:
    columns = {"Step": "index", "Function": "name", "Runs on": "short", "Nodes": "text"}
    columns |= {"MACs": "number", "Memory": "number"}
    rows: list[list[Content]] = [
        [
            str(number),
            step.name,
            chip(step.backend),
            ", ".join(report.nodes[at].name for at in step.nodes),
            _count(step.macs),
            format_bytes(step.bytes),
        ]
        for number, step in enumerate(report.steps)
    ]
    if profile:
        columns |= {"ms": "number", "": "short"}
        longest = max(profile.milliseconds, default=0) or 1
        for row, step, taken in zip(rows, report.steps, profile.milliseconds, strict=True):
            row += [f"{taken:.3f}" if taken else "", bar(taken / longest, step.backend)]
    return table(columns, rows, "step")
