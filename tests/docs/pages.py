"""The README and the pages under docs/, for the tests that read them."""

import re

from tests.reference_data import REPO

DOCS = REPO / "docs"
ALL_PAGES = [REPO / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for kind, _, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    """A page without its fenced blocks, in which `#` and brackets mean other things."""
    return BLOCK.sub("", page.read_text())
