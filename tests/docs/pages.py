"""The README and the pages under docs/, for the tests that read them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests import forking
from tests.reference_data import REPO

DOCS = REPO / "docs"
ALL_PAGES = [REPO / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for kind, _, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    """A page without its fenced blocks, in which `#` and brackets mean other things."""
    return BLOCK.sub("", page.read_text())


def run_block(language, text, folder):
    """Run a block of Python or of commands, and return what it printed."""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env["COLUMNS"] = "200"
    lines = text.strip().splitlines()
    is_plain = all(re.fullmatch(r"agentcanvas [^|&;<>$*~`\\]*(#.*)?|", line) for line in lines)
    if language == "sh" and is_plain:
        commands = (shlex.split(line, comments=True)[1:] for line in lines if line)
        runs = [forking.run_command(command, env, folder) for command in commands]
    else:
        command = [*{"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}[language], text]
        runs = [subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)]
    printed = "".join(done.stderr + done.stdout for done in runs)
    assert not any(done.returncode for done in runs), text + printed
    return printed


# Run ids, ports, times and the widths of tables.
VARYING = re.compile(r"\d{8}_\d{6}(_\d+)?|(?<=127\.0\.0\.1:)\d+|[\d.]+ s$|─+", re.MULTILINE)


def steady(text):
    return " ".join(VARYING.sub("", text).split())


def assert_shows(printed, shown):
    place, printed = 0, steady(printed)
    for part in (steady(part) for line in shown.splitlines() for part in line.split("...")):
        assert (place := printed.find(part, place)) >= 0, f"{part!r} is not in: {printed}"
