"""The tutorial, followed from top to bottom. What it shows as output must really be printed."""

import os
import shutil
from contextlib import ExitStack

import pytest

from tests.docs.pages import BLOCK, DOCS, assert_shows, run_block
from tests.harness import Bench
from tests.reference_data import REPO
from tests.stack import brought_up, started

USUAL_API = "http://127.0.0.1:4200/api"


@pytest.mark.slow
def test_the_tutorial_gives_the_output_that_it_shows(tmp_path, on_server):
    bench = Bench(shutil.copytree(REPO / "workspace", tmp_path / "workspace"), tmp_path / "outputs")
    printed, checked = "", 0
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
            elif language in ("python", "sh"):
                here = text.replace("~/.prefect", os.environ["PREFECT_HOME"])
                printed = run_block(language, here.replace(USUAL_API, on_server), tmp_path)
    assert checked


def test_other_output_is_noticed():
    assert_shows("Run 20260101_000000\n success  0.700", "Run 20261229_135312\n ...\nsuccess 0.700")
    with pytest.raises(AssertionError):
        assert_shows("success 0.750", "success 0.700")
