"""Every relative link in the Markdown files leads to a file, and to a heading that it has."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = (".", "benchmarks", "docs", "tutorials")
PAGES = sorted(page for folder in FOLDERS for page in (ROOT / folder).glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Return the names that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        return target.exists() and (not link.fragment or link.fragment in anchors(target))

    links = map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", prose(page)))
    return [link.geturl() for link in links if not link.scheme and not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## Two `words`\n[a](#two-words) [b](page.md#other) [c](gone.md)\n")
    assert broken_links(page) == ["page.md#other", "gone.md"]
