"""docs/operators.md is current."""

from pathlib import Path

from tests.relay_frontend import operator_docs


def test_the_page_matches_the_converters():
    page = Path(operator_docs.PAGE).read_text()
    assert page == operator_docs.updated(page), "run python -m tests.relay_frontend.operator_docs"
