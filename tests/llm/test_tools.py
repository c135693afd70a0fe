"""Tool calls and structured answers, through each provider's own library."""

import asyncio
import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

from agentcanvas_flows import Graph
from agentcanvas_flows.errors import AgentCanvasError, ModelCallError
from agentcanvas_flows.llm import spending
from agentcanvas_flows.llm.call_record import CallRecord, current_call_record, use_call_record
from agentcanvas_flows.llm.chat import ChatRequest
from agentcanvas_flows.llm.profiles import LLMConfig
from agentcanvas_flows.nodes import FireSpec, get_llm_config, llm_complete, node
from agentcanvas_flows.runs.calls import CallIndex
from tests.docs.pages import BLOCK, DOCS
from tests.llm.model_server import KEY, SIGNATURE, completion, says, tool_calls
from tests.nodes.builtin.rig import fire
from tests.nodesets.env.env_mp3d.conftest import data  # noqa: F401

PROVIDERS = ["openai", "custom", "anthropic", "gemini"]
WAY = {"type": "object", "properties": {"way": {"type": "integer", "maximum": 3}}}
WAY["required"] = ["way"]


class Move(BaseModel):
    way: int = Field(le=3)


def add(a: int, b: int = 10) -> int:
    """Add two numbers."""
    return a + b


def ask(server, provider="custom", options=None, **arguments):
    config = LLMConfig(KEY, server.url, "m", provider=provider, options=options or {})
    return asyncio.run(llm_complete(config, "Go.", **arguments))


def counted():
    usage = (e["value"] for e in current_call_record().entries if e["key"] == "usage")
    return sum((Counter({k: n for k, n in u.items() if type(n) is int}) for u in usage), Counter())


def results(server):
    return [m["content"] for m in server.requests[-1][2]["messages"] if m["role"] == "tool"]


@pytest.fixture
def served(bench, server, monkeypatch):
    """The server, as the workspace's active profile."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    profile = {"provider": "openai", "model": "m", "base_url": server.url}
    bench.write("profiles.json", {"active": "main", "profiles": {"main": profile}})
    return server


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_model_gets_its_tools_results_and_its_signature_back(server, provider):
    says(server, [("add", {"a": 7001, "b": 1}), ("add", {"a": 8000})], '{"way": 2}')
    assert ask(server, provider, tools=[add], schema=Move) == Move(way=2)
    first, second = (json.dumps(body) for *_, body in server.requests)
    assert "Add two numbers." in first and "maximum" in first
    assert not any(word in first for word in ("response_format", "output_config", "responseJson"))
    assert "7002" in second and "8010" in second
    assert (SIGNATURE in second) == (provider in ("anthropic", "gemini"))
    assert counted() >= Counter(model_calls=2, tool_calls=2, prompt_tokens=14)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(("schema", "value"), [(Move, Move(way=1)), (WAY, {"way": 1})])
def test_an_answer_that_does_not_fit_is_asked_for_again(server, provider, schema, value):
    says(server, "Left, I think.", '{"way": 9}', 'Sure:\n```json\n{"way": 1}\n```')
    assert ask(server, provider, schema=schema, system_prompt="Be brief.") == value
    sent = json.dumps(server.requests[-1][2])
    assert any(word in sent for word in ("response_format", "output_config", "responseJson"))
    assert "Be brief." in sent and "schema (way: " in sent and counted()["unfit_replies"] == 2


@pytest.mark.parametrize("text", ["", '{"way": NaN}', '{"way": 1} or {"way": 2}', '[{"way": 1}]'])
def test_the_third_answer_that_does_not_fit_fails_the_firing(server, text):
    says(server, text)
    with pytest.raises(ModelCallError, match="none of the model's 3 answers fitted"):
        ask(server, schema={**WAY, "properties": {"way": {"type": "number", "maximum": 3}}})
    assert len(server.requests) == 3 and "fitted" in current_call_record().failure


def test_a_server_that_takes_no_schema_still_gets_it_in_the_prompt(server):
    refusal = {"error": {"message": "This response_format type is unavailable now"}}
    says(server, (400, refusal), '{"way": 1}', '"left"')
    assert ask(server, schema=Move) == Move(way=1)
    assert ask(server, schema=Literal["left", "right"]) == "left"
    assert ["response_format" in body for *_, body in server.requests] == [True, False, False]
    assert {entry["key"] for entry in current_call_record().entries} == {"usage"}
    # Anthropic's library refuses a property without a type.
    says(server, '{"way": 1}')
    assert ask(server, "anthropic", schema={**WAY, "properties": {"way": {}}}) == {"way": 1}


def test_the_models_mistakes_are_told_to_it(server):
    wrong = [("ad", {}), ("add", '{"a": '), ("add", {"a": "x"}), ("add", {"a": 1, "c": 2})]
    says(server, wrong, "done")
    assert ask(server, tools=[add]) == "done" and counted()["bad_tool_calls"] == 4
    parts = ("no tool 'ad'. Did you mean", '{"a":  do not fit', "(a: Input should", "(c: Extra")
    assert all(part in result for part, result in zip(parts, results(server), strict=True))
    assert server.requests[-1][2]["messages"][1]["tool_calls"][1]["function"]["arguments"] == "{}"


def test_a_tool_that_raises_and_rounds_without_end_fail_the_firing(server):
    def divide(by: int):
        return 1 / by

    says(server, [("divide", {"by": 0})])
    with pytest.raises(AgentCanvasError, match=r"'divide' failed: ZeroDiv.*test_tools.py, line"):
        ask(server, tools=[divide])
    assert "'divide' failed" in current_call_record().drain()[1]
    says(server, [("add", {"a": 1})])
    with pytest.raises(ModelCallError, match="still called tools after 2 rounds"):
        ask(server, tools=[add], max_tool_rounds=2)
    assert counted()["tool_calls"] == 2 and current_call_record().failure


def test_a_tool_call_that_is_cut_off_or_unasked_for_fails(server):
    body = tool_calls("", ("add", '{"a": 1'))
    body["choices"][0]["finish_reason"] = "length"
    says(server, (200, body), [("add", {"a": 1})])
    with pytest.raises(ModelCallError, match="ran out of tokens"):
        ask(server, tools=[add])
    with pytest.raises(ModelCallError, match="called the tool 'add', but the call was given no"):
        ask(server)


def test_functions_of_every_form_are_tools(server):
    kept = []

    async def note(
        secret, json: "Annotated[str, Field(description='Words')]", move: Move, into=kept
    ):
        into.append((secret, json, move))
        return {"seen": np.zeros((4, 4, 3), np.uint8), "at": np.arange(2), "far": np.float32(1.5)}

    class Map:
        def size(self) -> int:
            return 4

    says(server, [("note", {"json": "x", "move": {"way": 1}}), ("size", "")], "done")
    ask(server, tools=[partial(note, secret="hidden"), Map().size])
    sent = server.requests[-1][2]
    offered = sent["tools"][0]["function"]["parameters"]
    assert list(offered["properties"]) == ["json", "move", "into"]
    assert offered["properties"]["json"]["description"] == "Words"
    assert kept == [("hidden", "x", Move(way=1))]
    assert results(server) == ['{"seen":"image 1, which follows","at":[0,1],"far":1.5}', "4"]
    assert sent["messages"][-1]["content"][-1]["type"] == "image_url"


def takes_an_array(frame: np.ndarray): ...


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"tools": [add, add]}, "two tools are called 'add'"),
        ({"tools": [lambda: 1]}, "cannot name a tool"),
        ({"tools": [{"type": "function"}]}, "is no tool"),
        ({"tools": [takes_an_array]}, "functools.partial"),
        ({"tools": ["basic_agent__note_read"]}, "only in a run"),
        ({"schema": {"type": "objet"}}, "invalid at \\$.type"),
        ({"schema": {"way": "integer"}}, "asks for nothing"),
        ({"schema": np.ndarray}, "cannot be written as a JSON Schema"),
        ({"tools": [add], "max_tool_rounds": 0}, "use 1 or more"),
    ],
)
def test_bad_tools_and_schemas_are_refused_before_anything_is_sent(server, arguments, fault):
    with pytest.raises(ModelCallError, match=fault):
        ask(server, **arguments)
    assert not server.requests and current_call_record().failure


def test_a_python_without_pydantic_is_told_what_to_install(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    with pytest.raises(ModelCallError, match='pip install "pydantic>=2"'):
        ask(server, tools=[add])


def test_every_round_is_cached_and_replayed(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    says(server, [("add", {"a": 1})], "no", '{"way": 3}')
    for mode in ("all", "replay"):
        monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", mode)
        use_call_record(CallRecord())
        assert ask(server, "anthropic", tools=[add], schema=Move) == Move(way=3)
    assert (len(server.requests), counted()["cache_hits"], counted()["tool_calls"]) == (3, 3, 1)
    use_call_record(CallRecord())
    with pytest.raises(ModelCallError, match="not in the cache"):
        ask(server, "anthropic", tools=[partial(add, b=2)], schema=Move)


def test_a_plain_request_keeps_the_cache_key_of_earlier_releases():
    unset = dict.fromkeys(("max_tokens", "temperature", "stop", "response_format", "seed"))
    assert ChatRequest([]).cache_key() == {"messages": [], "n": 1, **unset}


def test_a_cap_stops_the_rounds(server, tmp_path, monkeypatch):
    (file := tmp_path / "spent").touch()
    monkeypatch.setattr(spending, "_current", spending.Spending(spending.Caps(None, 20), file))
    says(server, [("add", {"a": 1})])
    with pytest.raises(ModelCallError, match="--max-tokens is 20"):
        ask(server, tools=[add])
    assert len(server.requests) == 2


def test_llm_call_offers_nodes_and_gives_the_answers_fields(bench, served):
    pad = {"type": "basic_agent__note_read", "config": {"pad_id": "other"}, "name": "other"}
    tools = ["basic_agent__note_write", "basic_agent__note_read", pad]
    write = ("basic_agent__note_write", {"key": "door", "content": "red"})
    reads = [("basic_agent__note_read", {"key": "door"}), ("other", {"key": "door"})]
    says(served, [write], [*reads, ("other", {"key": 1})], '{"way": 2}')
    heard = fire(bench, "llmCall", {"prompt": "Go."}, tools=tools, schema=json.dumps(WAY))
    text = '{"way": 2}'
    assert heard.outputs == [
        {"response": text, "responses": [text], "parsed": {"way": 2}, "way": 2}
    ]
    assert results(served)[:3] == ["true", "red", ""] and "do not fit" in results(served)[3]
    assert sum(usage.get("model_calls", 0) for usage in heard.logged("usage")) == 3


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"schema": "{broken"}, "'schema' must be a JSON Schema"),
        ({"schema": {"type": 3}}, "schema is invalid"),
        ({"schema": WAY, "response_format": "json_object"}, "Remove one"),
        ({"tools": [{"typ": "x"}]}, "'tools' must be a list"),
        ({"tools": "basic_agent__note_reed"}, "note_reed'. Did you mean 'basic_agent__note_read'"),
        ({"tools": [{"type": "basic_agnt__note_read"}]}, "no nodeset 'basic_agnt'"),
        ({"tools": [{"type": "llmCall", "config": {"schema": "{"}}]}, "its tool llmCall: config"),
    ],
)
def test_validation_refuses_a_bad_schema_or_list_of_tools(bench, config, fault):
    built = Graph(eval_graph=False)
    built.add("n", "llmCall", **config)
    assert any(fault in finding.message for finding in bench.validate(built).findings)


def test_a_node_that_cannot_be_a_tool_fails_its_caller(bench, served):
    heard = fire(bench, "llmCall", {"prompt": "Go."}, tools="basic_agent__image_analyze")
    assert "IMAGE 'image'" in heard.error
    assert not served.requests


def test_the_audit_follows_an_oracle_that_a_model_calls(bench, served, data):  # noqa: F811
    async def act(obs):
        tools = [FireSpec("env_mp3d__oracle", label="hint")]
        # This read fires a node, which must not pass for the tool's caller.
        return await llm_complete(get_llm_config(), obs["summary"], tools=tools)

    says(served, "STOP")
    assert not bench.run(act, env="env_mp3d").privileged
    says(served, [("hint", {})], "STOP")
    (privilege,) = bench.run(act, env="env_mp3d").privileged
    assert "env_mp3d__oracle" in privilege.source and "b" in results(served)[0]
    assert privilege.path[1].startswith("agent")


TRUTH = """
    from typing import Annotated
    from agentcanvas_flows.nodes import node

    @node
    def truth(digits: int) -> Annotated[str, "ground_truth"]:
        return "4" * digits
"""


def test_the_audit_follows_ground_truth_through_a_tools_notes(bench, served):
    bench.write("nodes/truth.py", TRUTH)
    built = Graph(eval_graph=False)
    built.add("two", "probe__const", value=2)
    built.add("key", "probe__const", value="k")
    built.add("truth", "truth")
    built.add("write", "basic_agent__note_write")
    built.add("llm", "llmCall", tools="basic_agent__note_read")
    built.add("answer", "graphOut", portName="answer")
    built.connect("two.value", "truth.digits")
    built.connect("truth.value", "write.content")
    built.connect("key.value", "write.key")
    built.connect("key.value", "llm.prompt")
    built.connect("llm.response", "answer.value")
    says(served, [("basic_agent__note_read", {"key": "k"})], "44")
    (privilege,) = bench.run(built).privileged
    assert "container basic_agent_pads" in privilege.path


def test_a_node_function_is_a_tool_with_its_own_types(bench, served, data):  # noqa: F811
    bench.write("nodes/truth.py", TRUTH)

    async def act(obs):
        @node
        def steps(ctx, plus: int) -> int:
            return ctx.step + plus

        return await llm_complete(get_llm_config(), "Go.", tools=[steps, "truth"])

    says(served, [("steps", {"plus": 5}), ("truth", {"digits": "2"})], "STOP")
    assert bench.run(act, env="env_mp3d").privileged and results(served) == ["5", "44"]


def navigating(body):
    """Lists the ways, looks along the one that leads east, and takes it."""
    told = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if not told:
        return 200, tool_calls("", ("list_ways", {}))
    east = [name for name, way in json.loads(told[0]).items() if 1.5 < way["heading"] < 1.6]
    if len(told) == 1:
        return 200, tool_calls("", ("look", {"heading": 1.57}))
    return completion(json.dumps({"reason": told[1], "way": east[0] if east else "STOP"}))


def test_the_docs_r2r_agent_arrives_and_its_conversation_is_whole(bench, served, data):  # noqa: F811
    page = BLOCK.findall((DOCS / "llm-profiles.md").read_text())
    (agent,) = [text for _, file, text in page if file == "navigator.py"]
    assert len(agent.splitlines()) <= 25
    served.script = navigating
    result = bench.run(f"{bench.write('navigator.py', agent)}:act", env="env_mp3d")
    assert (result.metrics["sr"], result.metrics["spl"], result.privileged) == (1, 1, [])
    assert (result.usage["model_calls"], result.usage["tool_calls"]) == (12, 8)
    calls = CallIndex.of(Path(result.run_dir)).calls
    assert [(call.node_id, call.step) for call in calls] == [("agent", n // 3) for n in range(12)]
    assert [call.messages for call in calls] == [body["messages"] for *_, body in served.requests]
    assert calls[1].tool_calls[0]["function"]["name"] == "look"
    assert json.loads(calls[2].reply) == {"reason": "View a2.", "way": "b"}


def test_calls_at_once_and_in_another_loop_keep_their_tools_and_their_counts(bench, served, data):  # noqa: F811
    def script(body):
        last = body["messages"][-1]
        pose = {
            "position": [0, 0, int(body["messages"][0]["content"])],
            "orientation": [0, 0, 0, 1],
        }
        poses = {"from_pose": pose, "to_pose": {**pose, "position": [0, 0, 0]}}
        call = tool_calls("", ("basic_agent__measure_distance", poses))
        return completion(last["content"]) if last["role"] == "tool" else (200, call)

    def act(obs):
        def summary() -> str:
            return obs["summary"]

        async def both():
            tools = ["basic_agent__measure_distance", summary]
            calls = [llm_complete(get_llm_config(), n, tools=tools) for n in "23"]
            return await asyncio.gather(*calls)

        assert summary() == "Room a."
        assert [float(text) for text in asyncio.run(both())] == [2, 3]
        return "STOP"

    served.script = script
    result = bench.run(act, env="env_mp3d")
    assert result.errors == []
    assert (result.usage["model_calls"], result.usage["tool_calls"]) == (4, 2)
    assert {call.node_id for call in CallIndex.of(Path(result.run_dir)).calls} == {"agent"}
