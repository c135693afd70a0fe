"""An option is one field, from which every front end takes it."""

import inspect
import json
import subprocess
import sys

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import public
from agentcanvas_flows.runs import options
from agentcanvas_flows.runs.folder import RunFolder
from tests.analysis.runs import store

# Loads options.py with one more field, and reports what each front end makes of it.
WITH_A_NEW_FIELD = '''
import inspect, json, sys, types
import agentcanvas_flows.runs as runs

source = open(sys.argv[1]).read().replace("    retries: int", """\\
    laps: int = option(2, "Laps to drive.", changes="completion", flag="--rounds", ge=1)
    retries: int""")
runs.options = sys.modules["agentcanvas_flows.runs.options"] = types.ModuleType(
    "agentcanvas_flows.runs.options"
)
exec(source, vars(runs.options))

from typer.testing import CliRunner
from agentcanvas_flows.cli import app

shown = CliRunner().invoke(app, ["eval", "--help"]).output
heavy = [name for name in ("prefect", "numpy") if name in sys.modules]

import agentcanvas_flows as acf
from agentcanvas_flows.api.evaluations import _request_fields
from agentcanvas_flows.evaluation.request import EvalRequest
from agentcanvas_flows.flows.deployed import evaluate

print(json.dumps({
    "help": " ".join(shown.split()),
    "heavy": heavy,
    "refusal": CliRunner().invoke(app, ["eval", "--resume", "r", "--rounds", "0", "--json"]).stdout,
    "keyword": inspect.signature(acf.evaluate).parameters["laps"].default,
    "over_http": EvalRequest.build(**_request_fields({"laps": 5})).laps,
    "deployment": evaluate.parameters.properties["laps"],
    "changeable": "laps" in runs.options.CHANGEABLE,
}))
'''


def test_a_new_option_of_eval_is_one_field(tmp_path):
    command = [sys.executable, "-c", WITH_A_NEW_FIELD, options.__file__]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert "--rounds N Laps to drive. Default: 2." in seen["help"]
    assert seen["heavy"] == []
    assert "laps" in seen["refusal"] and "greater than or equal to 1" in seen["refusal"]
    assert (seen["keyword"], seen["over_http"], seen["changeable"]) == (2, 5, True)
    described = {"description": "Laps to drive.", "default": 2, "minimum": 1}
    assert described.items() <= seen["deployment"].items()


@pytest.mark.parametrize("name", ["Run", "Evaluate", "Sweep", "Rerun"])
def test_type_checkers_are_told_a_functions_own_parameters(name):
    call, function = getattr(public, f"_{name}Call"), getattr(public, name.lower())
    told = {field for kind in call.__mro__ for field in inspect.get_annotations(kind)}
    taken = inspect.signature(function).parameters.keys() - {"options"}
    assert told - options.OPTIONS.keys() == taken - options.OPTIONS.keys()


def test_a_request_of_another_release_opens_whole_and_is_not_resumed_blindly(tmp_path):
    first, second = (store(tmp_path, [1, 0]) for _ in range(2))
    file = tmp_path / "eval_runs" / second / "spec.json"
    later = {"seed": 3, "laps": 2, "priority": "urgent"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"request": later}))
    assert acf.open_run(second, out=tmp_path).summary.seed == 3
    request = RunFolder.locate(tmp_path, second).spec.request
    assert later.items() <= request.model_dump().items() and request.worker_count == 1
    assert "laps" in str(acf.compare(first, second, out=tmp_path).changes)
    with pytest.raises(acf.InputError, match="laps"):
        acf.evaluate(resume=second, out=tmp_path)
