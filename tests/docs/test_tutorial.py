"""The tutorial, followed from top to bottom. What it shows as output must really be printed."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.docs.pages import BLOCK, DOCS
from tests.harness import Bench
from tests.reference_data import REPO
from tests.stack import brought_up, started

USUAL_API = "http://127.0.0.1:4200/api"
# Run ids, ports, times and the widths of tables.
VARYING = re.compile(r"\d{8}_\d{6}(_\d+)?|(?<=127\.0\.0\.1:)\d+|[\d.]+ s$|─+", re.MULTILINE)


def steady(text):
    return " ".join(VARYING.sub("", text).split())


def assert_shows(printed, shown):
    place, printed = 0, steady(printed)
    for part in (steady(part) for line in shown.splitlines() for part in line.split("...")):
        assert (place := printed.find(part, place)) >= 0, f"{part!r} is not in: {printed}"


@pytest.mark.slow
def test_the_tutorial_gives_the_output_that_it_shows(tmp_path, on_server):
    bench = Bench(shutil.copytree(REPO / "workspace", tmp_path / "workspace"), tmp_path / "outputs")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env, printed, checked = {**os.environ, "PATH": path, "COLUMNS": "200"}, "", 0
    runners = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
    with ExitStack() as serving:
        for language, file, text in BLOCK.findall((DOCS / "tutorial.md").read_text()):
            if file:
                (tmp_path / file).write_text(text)
            elif language == "text":
                assert_shows(printed, text)
                checked += 1
            elif text == "agentcanvas dashboard\n":
                with started(bench, "dashboard", "--port", 0) as stack:
                    assert stack.address("Dashboard")
            elif text == "agentcanvas up\n":
                printed = serving.enter_context(brought_up(bench)).said
            elif language in runners:
                here = text.replace("~/.prefect", os.environ["PREFECT_HOME"])
                command = [*runners[language], here.replace(USUAL_API, on_server)]
                done = subprocess.run(
                    command, cwd=tmp_path, env=env, capture_output=True, text=True
                )
                assert done.returncode == 0, text + done.stdout + done.stderr
                printed = done.stderr + done.stdout
    assert checked


def test_other_output_is_noticed():
    assert_shows("Run 20260101_000000\n success  0.700", "Run 20261229_135312\n ...\nsuccess 0.700")
    with pytest.raises(AssertionError):
        assert_shows("success 0.750", "success 0.700")
