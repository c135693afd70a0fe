"""The example notebook, in a real kernel, and what the Python API shows in one."""

import inspect
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import agentcanvas_flows as acf
from agentcanvas_flows.evaluation.request import EvalRequest
from tests.llm.model_server import KEY, completion, model_server
from tests.nodesets.env.env_mp3d.conftest import data  # noqa: F401
from tests.reference_data import REPO

MORE = """
import functools

@functools.cache
def weights():
    return {"action": "STOP"}

class Agent:
    def act(self, obs):
        return weights()["action"]

summary = acf.evaluate(Agent, env="env_mp3d", episode_count=2, worker_count=2)
print(summary.completed, (acf.open_run(summary.run_id).path / "sources/Agent.py").read_text())
"""


def reply(body):
    """The second prompt stops at once, and the first takes a step before it does."""
    question = body["messages"][-1]["content"]
    return completion("1" if "Choose the next" in question and "View a" in question else "0")


@pytest.mark.slow
def test_an_r2r_agent_is_swept_over_two_prompts(bench, data, on_server, monkeypatch):  # noqa: F811
    notebook = nbformat.read(REPO / "examples/r2r_prompts.ipynb", as_version=4)
    assert len(notebook.cells[1].source.splitlines()) <= 15
    notebook.cells.append(nbformat.v4.new_code_cell(MORE))
    for name, value in bench.environment(OPENAI_API_KEY=KEY).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
    with model_server() as server:
        server.script = reply
        profile = {"provider": "openai", "model": "served", "base_url": server.url}
        bench.write("profiles.json", {"active": "main", "profiles": {"main": profile}})
        NotebookClient(notebook, resources={"metadata": {"path": bench.workspace.parent}}).execute()
    graph, sweep, comparison, summary, more = (
        c.outputs[-1] for c in notebook.cells[2:] if "outputs" in c
    )
    assert "observe_text" in graph.data["image/svg+xml"]
    assert "Think of where" in sweep.data["text/html"] and "Error" not in sweep.data["text/html"]
    assert "agent.prompt" in comparison.data["text/html"]
    assert "is completed: 6 episodes of val_unseen" in summary.data["text/html"]
    assert more.text.startswith("2 @functools.cache") and "def act(self, obs)" in more.text
    assert len(server.requests) > 12


def test_a_summary_shows_failures_and_escapes_text(bench):
    def act(obs):
        raise ValueError("<script>$x$")

    summary = acf.open_run(bench.evaluate(act, env="my_env", episode_count=1).run_dir).summary
    assert isinstance(summary, acf.Summary) and list(summary.to_dataframe()["status"]) == ["error"]
    page = summary._repr_html_()
    assert "1 failed" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_signatures_name_every_option_and_dir_lists_the_api():
    fields = EvalRequest.model_fields.keys() - {"graph_name"}
    for function in (acf.evaluate, acf.sweep):
        assert fields <= inspect.signature(function).parameters.keys()
    assert inspect.signature(acf.run).parameters["seed"].default == 0
    assert "worker_count: Episodes played at once." in acf.evaluate.__doc__
    assert set(acf.__all__) <= set(dir(acf))
    with pytest.raises(acf.InputError, match="Did you mean 'worker_count'"):
        acf.evaluate("mp3d_random", workers_count=2)
