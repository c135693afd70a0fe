"""The benchmarks are too slow to run here, but a moved name should not wait for `make bench`."""

import importlib
import re

import pytest

from tests.reference_data import REPO

NAMES = re.search(r"^BENCHMARKS \?= (.*)", (REPO / "Makefile").read_text(), re.MULTILINE)[1].split()


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_imports(name):
    if name == "engine":
        pytest.importorskip("langgraph", reason="needs the bench extra")
    assert callable(importlib.import_module(f"benchmarks.{name}").main)
