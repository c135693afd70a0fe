import re

import pytest

from tests.compatibility import surface
from tests.reference_data import REPO


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_nothing_that_was_promised_has_gone(current):
    assert sorted(surface.pinned() - current) == []


def test_nothing_becomes_public_by_accident(current):
    """Document what is meant to be public, then run `python -m tests.compatibility.surface`."""
    assert sorted(current - surface.pinned()) == []


def test_names_commands_flags_routes_and_parameters_are_documented():
    text = "".join(page.read_text() for page in (REPO / "README.md", *REPO.glob("docs/*.md")))
    words = set(re.findall(r"--[\w-]+|\w[\w-]*", text))
    kinds = (
        r"python (?:nodes\.)?(\w+)$",
        r"command .*?(--[\w-]+)$",
        r"command agentcanvas ([\w-]+)$",
        r"route [^?]*/([\w-]+)$",
        r"deployment (\w+)=",
    )
    promised = {m[1] for line in surface.pinned() for kind in kinds if (m := re.match(kind, line))}
    assert sorted(promised - words) == []
