import asyncio
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from agentcanvas_flows.nodes import AgentCanvasError, InputError
from agentcanvas_flows.nodesets.model.vlm_prismatic import VARIABLE, VlmPrismaticNodeSet
from agentcanvas_flows.runs.calls import CallIndex
from agentcanvas_flows.runs.executions import Execution
from tests.engine.graphs import const, graph, out
from tests.harness import TESTS

FAKES = TESTS / "nodesets" / "fakes"
SCORE = "vlm_prismatic__score_tokens"
PAINTER = """
import numpy as np
from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

class Paint(BaseCanvasNode):
    node_type = "painter__paint"
    output_ports = [PortDef("value", "IMAGE")]

    async def forward(self, inputs, ctx):
        return {"value": np.ones((4, 4, 3), np.uint8)}

class Painter(BaseNodeSet):
    name = "painter"

    def get_tools(self):
        return [Paint()]
"""


@pytest.fixture
def prismatic(monkeypatch):
    fake = SimpleNamespace(**runpy.run_path(str(FAKES / "prismatic.py")))
    monkeypatch.setitem(sys.modules, "prismatic", fake)
    return fake


@pytest.fixture
def asking(bench):
    bench.write("nodesets/painter.py", PAINTER)
    nodes = {"i": "painter__paint", "p": const("Lit?"), "t": const(["Yes", "No"]), "s": SCORE}
    return graph({**nodes, "y": out("y")}, "i > s.image, p > s.prompt, t > s.tokens, s.probs > y")


def score(config=None, **inputs):
    (node,) = VlmPrismaticNodeSet().get_tools()
    node.config = config or {}
    usual = {"image": np.ones((6, 9, 4), np.uint8), "prompt": "Which?", "tokens": ["B", "A"]}
    return asyncio.run(node.forward(usual | inputs, None))["probs"]


@pytest.mark.parametrize("model", ["prism-dinosiglip+7b", "prism-clip+7b"])
def test_tokens_are_scored_in_their_order_after_the_chat_template(prismatic, model):
    assert score({"model": model}) == pytest.approx([2 / 3, 1 / 3])
    (vlm,) = prismatic.LOADED
    assert (vlm.calls, vlm.placed) == (["In: Which?\nOut:"], ("cuda", "bfloat16"))


@pytest.mark.slow
def test_the_last_logits_of_a_half_precision_model_are_not_rounded(prismatic):
    torch = pytest.importorskip("torch")
    score()
    (hook,) = prismatic.LOADED[0].hooks
    head, hidden = torch.nn.Linear(64, 5000).bfloat16(), torch.randn(1, 3, 64).bfloat16() * 20
    head.register_forward_hook(hook)
    with torch.inference_mode():
        exact = hidden[0, -1].double() @ head.weight.double().T + head.bias.double()
        with torch.autocast("cpu", torch.bfloat16):
            assert (head(hidden)[0, -1] - exact).abs().max() < 1e-3


def test_temperature_divides_the_log_likelihoods(prismatic):
    assert score({"temperature": 0.5}) == pytest.approx([0.8, 0.2])


def test_no_tokens_need_no_model(prismatic):
    assert (score(tokens=[], image=None), prismatic.LOADED) == ([], [])


@pytest.mark.parametrize(
    "inputs", [{"tokens": ["Red"]}, {"tokens": "AB"}, {"prompt": None}, {"image": np.ones((4, 4))}]
)
def test_a_bad_input_is_named(prismatic, inputs):
    with pytest.raises(InputError, match=f"Input '{next(iter(inputs))}'"):
        score(**inputs)


def test_a_probability_that_is_no_number_fails(prismatic):
    with pytest.raises(AgentCanvasError, match="nan"):
        score(image=np.zeros((4, 4, 3), np.uint8))


def test_a_model_loads_once_and_an_unknown_one_or_a_replay_is_refused(prismatic, monkeypatch):
    nodeset = VlmPrismaticNodeSet()
    record = asyncio.run(nodeset.prepare([(SCORE, {}), (SCORE, {"temperature": 2})]))
    assert [model["id"] for model in record["models"]] == ["prism-dinosiglip+7b"]
    assert len(prismatic.LOADED) == 1
    with pytest.raises(InputError, match="cannot load 'absent'"):
        asyncio.run(nodeset.prepare([(SCORE, {"model": "absent"})]))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "replay")
    with pytest.raises(InputError, match="no calls to replay"):
        asyncio.run(nodeset.prepare([(SCORE, {})]))


def test_without_the_package_the_run_is_refused_with_the_swap(bench, asking, monkeypatch):
    monkeypatch.setitem(sys.modules, "prismatic", None)
    with pytest.raises(InputError, match="--swap vlm_prismatic=vlm_hf"):
        bench.run(asking)


def test_it_runs_in_the_interpreter_that_the_variable_names(bench, asking, tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{FAKES}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv(VARIABLE, str(python))
    result = bench.run(asking)
    assert (result.outputs["y"], result.usage["model_calls"]) == (pytest.approx([1 / 3, 2 / 3]), 1)
    (call,) = CallIndex.of(Path(result.run_dir)).calls
    text, picture = call.messages[0]["content"]
    assert (call.node_id, text["text"], call.reply) == ("s", "Lit?", "Yes: 0.333, No: 0.667")
    assert Execution(Path(result.run_dir)).asset(picture["path"])
