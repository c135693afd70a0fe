"""Runs a function of this package in habitat-sim's interpreter, where it need not be installed."""

from __future__ import annotations

import sys

# Imports this package by its path, and none of the libraries installed beside it.
_BOOTSTRAP = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("agentcanvas_flows", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
sys.exit(getattr(importlib.import_module(sys.argv[2]), sys.argv[3])())
"""


def command_calling(python: str, module: str, function: str) -> list[str]:
    """`module` is one of this folder. The process exits with what the function returns."""
    package = str(sys.modules["agentcanvas_flows"].__file__)
    return [python, "-c", _BOOTSTRAP, package, f"{__package__}.{module}", function]
