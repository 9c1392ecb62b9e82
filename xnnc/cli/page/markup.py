"""Builds the page as a tree, so that a name from a model can only ever be text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from xnnc.core.errors import printable

Content = Element | str


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """Make an element. `class_` is spelled "class", and `http_equiv` "http-equiv"."""
    spelled = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, spelled)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def table(columns: dict[str, str], rows: Iterable[Sequence[Content]], id_prefix: str) -> Element:
    """Make a table. `columns` gives each title's class; a cell that may be cut has a tooltip."""

    def cell(content: Content, kind: str) -> Element:
        tooltip = {"title": printable(content)} if isinstance(content, str) and content else {}
        return tag("td", content, class_=kind, **(tooltip if kind in ("name", "text") else {}))

    head = tag("tr", *(tag("th", title, class_=kind) for title, kind in columns.items()))
    body = (
        tag("tr", *map(cell, row, columns.values()), id=f"{id_prefix}-{number}")
        for number, row in enumerate(rows)
    )
    return tag("table", tag("thead", head), tag("tbody", *body))


def chip(backend: str) -> Element:
    return tag("span", backend, class_=f"chip {backend}")


def bar(share: float, backend: str) -> Element:
    return tag("span", class_=f"bar {backend}", style=f"width:{share:.2%}")
