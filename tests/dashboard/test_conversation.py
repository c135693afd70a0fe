"""The documented agent's conversation, on the Episode page and on the canvas."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.canvas import Canvas
from tests.docs.pages import BLOCK, DOCS
from tests.harness import Bench
from tests.llm.model_server import KEY, completion, model_server
from tests.nodesets.env.env_mp3d.conftest import data  # noqa: F401

pytestmark = pytest.mark.slow
MARKUP = "<img src=http://page.example/a> **Stop** here."
MAPPING = """

async def mapping(obs, ctx):
    import numpy

    ctx.log("visited", numpy.tri(6, 9, ctx.step))
    ctx.log("plan", "<b>Go on</b>")
    return await act(obs)
"""


def navigator():
    """Return a model that calls both tools, answers in prose, moves once, and then stops."""
    moves = []

    def calling(name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": name, "type": "function", "function": function}
        return completion(None, "tool_calls", tool_calls=[call])

    def script(body):
        results = [turn["content"] for turn in body["messages"] if turn["role"] == "tool"]
        if len(results) < 2:
            return calling("look", heading=1.57) if results else calling("list_ways")
        if moves and body["messages"][-1]["role"] == "tool":
            return completion(f"<think>This is the goal.</think>{MARKUP}")
        moves.append("STOP" if moves else next(iter(json.loads(results[0]))))
        return completion(json.dumps({"reason": "It fits the instruction.", "way": moves[-1]}))

    return script


def test_tool_calls_results_and_a_reply_asked_for_again_can_be_read(
    dashboard,
    tmp_path,
    monkeypatch,
    request,
    data,  # noqa: F811
):
    bench = Bench(tmp_path / "workspace", dashboard.bench.out)
    blocks = BLOCK.findall((DOCS / "llm-profiles.md").read_text())
    source = next(text for _, file, text in blocks if file == "navigator.py")
    agent = bench.write("navigator.py", source + MAPPING)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with model_server() as server:
        server.script = navigator()
        profile = {"provider": "openai", "model": "m", "base_url": server.url}
        bench.write("profiles.json", {"active": "it", "profiles": {"it": profile}})
        result = bench.run(f"{agent}:mapping", env="env_mp3d", data=data)
    assert result.status == "done", result.errors

    # The browser's event loop would be in the way of the run, so it starts only now.
    page, name = request.getfixturevalue("page"), Path(result.run_dir).name
    page.goto(f"{dashboard.url}/episode?run=single:{name}&step=1")
    first = ["system", "user", "calls list_ways"]
    rounds = ["result of list_ways", "calls look", "result of look"]
    again = ["reasoning", "reply", "asked again", "reply"]
    titles = [*first, *rounds, "reply", *first[1:], *rounds, *again]
    expect(page.locator(".conversation .turn > small")).to_have_text(titles)
    expect(page.locator(".conversation [aria-current=step] header b")).to_have_text(["Step 1"] * 4)
    for text in (MARKUP, '{"heading": 1.57}', "agent.plan: <b>Go on</b>", "visited, from 0 to 1"):
        expect(page.get_by_text(text).first).to_be_visible()

    Canvas(page, dashboard.url, f"execution={name}&step=0&node=agent")
    pane = page.locator(".inspector")
    expect(pane.locator(".turn > small")).to_have_text(titles[:7])
    expect(pane.locator(".values img")).to_have_js_property("naturalWidth", 9)
