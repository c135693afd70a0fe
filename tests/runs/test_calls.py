"""What the log keeps of model calls and of `ctx.log`, and how it is read."""

import asyncio
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import agentcanvas_flows as acf
from agentcanvas_flows.analysis.rendering import render_episode
from agentcanvas_flows.analysis.stored_episode import StoredEpisode
from agentcanvas_flows.errors import InputError
from agentcanvas_flows.keys import Masker
from agentcanvas_flows.llm.call_record import MadeCall
from agentcanvas_flows.llm.profiles import LLMConfig
from agentcanvas_flows.nodes import image_to_base64, llm_complete, vlm_complete
from agentcanvas_flows.nodes.shown import shown_entry
from agentcanvas_flows.runs.calls import CallIndex, CallWriter
from agentcanvas_flows.runs.conversation import exchanges
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.live import read_live
from agentcanvas_flows.runs.log import read_firings
from tests.engine.graphs import const, counting, graph, loop
from tests.llm.model_server import KEY, model_server
from tests.reference_data import REPO

TALKER = """
    import numpy as np
    from app.components import BaseCanvasNode, BaseNodeSet, PortDef
    from app.llm import LLMConfig, vlm_complete
    from agentcanvas_flows.nodes import image_to_base64

    class Talk(BaseCanvasNode):
        node_type = "talker__talk"
        input_ports = output_ports = [PortDef("value", "ANY")]

        async def forward(self, inputs, ctx):
            grid = np.zeros((3, 5))
            grid[0, ctx.step] = 7
            ctx.log("map", grid)
            ctx.log("error", f"only a name {ctx.step}")
            ctx.log("usage", {"prompt_tokens": 1000})
            grid[:] = 1
            config = LLMConfig("sk-the-right-key", self.config["url"], "m", provider="openai")
            picture = image_to_base64(np.zeros((4, 4, 3), np.uint8))
            await vlm_complete(config, f"Step {ctx.step}, {config.api_key}", [picture])
            return inputs

    class Talker(BaseNodeSet):
        name = "talker"

        def get_tools(self):
            return [Talk()]
"""


@pytest.fixture(scope="module")
def served():
    with model_server("<think>It is near.</think>1") as server:
        yield server


def talk(bench, served, **options):
    bench.write("nodesets/talker.py", TALKER)
    nodes = {"a": const(0), **loop("l", 2), "talk": ("talker__talk", {"url": served.url})}
    result = bench.run(graph(nodes, f"a > l_in.init_x, {counting('l', 'talk')}"), **options)
    assert (result.status, result.usage["prompt_tokens"]) == ("done", 14), result
    folder = Path(result.run_dir)
    return folder, [f for f in read_firings(folder / "log.jsonl") if f.node_id == "talk"]


@pytest.mark.parametrize("hosted", [[], pytest.param(["talker"], marks=pytest.mark.slow)])
def test_a_firing_has_its_calls_and_what_it_logged_as_it_was(bench, served, hosted):
    folder, firings = talk(bench, served, hosted=hosted)
    for step, firing in enumerate(firings):
        (call,) = firing.calls
        text, picture = call.messages[0]["content"]
        assert text["text"] == f"Step {step}, {'*' * len(KEY)}"
        assert Image.open(Execution(folder).asset(picture["path"])).size == (4, 4)
        assert (call.step, call.reply, call.reasoning) == (step, "1", "It is near.")
        assert (call.model, call.usage["completion_tokens"]) == ("served-1", 3)
        grid, note, _ = (item for item in firing.inner_log if "shown" in item)
        pixels = np.asarray(Image.open(Execution(folder).asset(grid["value"]["path"])))[..., 0]
        assert np.argwhere(pixels).tolist() == [[0, step]] and grid["range"] == [0, 7]
        assert note["value"] == f"only a name {step}"
    assert len(firings) == 2 and sum("sent_" in n for n in Execution(folder).frames.places) == 1
    assert KEY not in (folder / "calls.jsonl").read_text()


def test_the_log_level_decides_what_is_kept(bench, served):
    folder, (firing, _) = talk(bench, served, log_level="values")
    assert firing.calls[0].messages[0]["content"][1] == {"type": "picture", "path": None}
    assert not (folder / "frames.tar").exists()
    folder, (firing, _) = talk(bench, served, log_level="timing")
    assert not (folder / "calls.jsonl").exists()
    assert [item["value"]["prompt_tokens"] for item in firing.inner_log] == [7]


def test_calls_from_threads_from_the_cache_and_that_fail_are_logged(bench, served, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "all")
    url = served.url

    async def act(obs):
        def ask(key, prompt):
            return llm_complete(LLMConfig(key, url, "m", provider="openai"), prompt, temperature=0)

        thread = threading.Thread(target=lambda: asyncio.run(ask(KEY, "first")))
        thread.start()
        thread.join()
        await ask(KEY, "first")
        await ask("sk-another-secret", "second")

    result = bench.run(act, env="my_env")
    fresh, cached, failed = CallIndex.of(Path(result.run_dir)).calls
    assert (fresh.node_id, fresh.cached, cached.cached, cached.reply) == ("agent", False, True, "1")
    assert failed.messages == [{"role": "user", "content": "second"}]
    assert "401" in failed.error and "another-secret" not in failed.error


def test_what_is_logged_is_live_stored_and_rendered(bench, served, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    shutil.copy(REPO / "workspace/nodesets/corridor.py", bench.workspace / "nodesets")
    url = served.url

    @acf.observes("rgb")
    async def act(obs, ctx):
        (ctx.episode_dir / ".watched").touch()
        ctx.log("map", np.full((2, 2, 3), (0, 0, 255), np.uint8))
        ctx.log("sure", np.float32(0.5))
        config = LLMConfig(os.environ["MY_API_KEY"], url, "m", provider="openai")
        await vlm_complete(config, "Go on?", [image_to_base64(obs["rgb"])])
        return int(ctx.step < 1)

    run = RunFolder(Path(bench.evaluate(act, env="corridor", episode_count=1).run_dir))
    episode = StoredEpisode(run, run.result("ep0000"))
    assert [(call.step, call.reply) for call in episode.calls] == [(0, "1"), (1, "1")]
    assert episode.logged["sure"] == [(0, "agent", 0.5), (1, "agent", 0.5)]
    first, second = (each.value for each in episode.logged["map"])
    assert first == second and Image.open(first).getpixel((0, 0)) == (0, 0, 255)
    live = read_live(episode.folder)["nav_step"]["logged"]
    assert live["agent.sure"] == {"value": 0.5} and live["agent.map"]["png_base64"]
    assert "and what was given to ctx.log" in render_episode(run, 0, tmp_path / "a.gif").shows
    frame = Image.open(tmp_path / "a.gif").convert("RGB")
    assert frame.getpixel((frame.width - 50, 50)) == (0, 0, 255)
    assert render_episode(run, 0, tmp_path / "b.gif", "agent.map").shows.endswith("agent.map")
    (episode.folder / "calls.jsonl").unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        StoredEpisode(run, run.result("ep0000"))["calls"]


def test_figures_images_and_tensors_become_pictures():
    from matplotlib.figure import Figure

    class Tensor:
        dtype = "torch.float32"
        detach = cpu = lambda self: self

        def numpy(self):
            return np.ones((1, 3, 6, 8), np.float32)

    axes = Figure(figsize=(0.8, 0.6), dpi=10).subplots()
    for value in (axes.figure, axes, Image.new("P", (8, 6)), Image.new("F", (8, 6)), Tensor()):
        assert shown_entry("x", value)["value"].shape == (6, 8, 3)
    entry = shown_entry("x", np.array([[-1, 1, np.nan]]))
    assert entry["value"].tolist() == [[[0, 0, 0], [255, 255, 255], [220, 40, 40]]]
    assert shown_entry("x", np.arange(100))["value"] == list(range(100))
    with pytest.raises(InputError, match="a name and a value"):
        shown_entry(np.zeros(3), "map")


def remark(step, who):
    return f"{who} at step {step} saw {np.random.default_rng(step).bytes(40).hex()[:: len(who)]}."


def as_messages(step, who):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": remark(n, who)} for n in range(2 * step + 1)]


def as_one_prompt(step, who):
    history = "\n".join(remark(n, who) for n in range(step + 1))
    return [{"role": "user", "content": f"Step {step}.\n{history}\nWhat now?"}]


def written(folder, history, steps):
    """Return the calls of a node that holds two conversations in turn."""
    folder.mkdir()
    (folder / "log.jsonl").touch()
    writer = CallWriter(folder, True, Masker())
    for step, who in ((step, who) for step in range(steps) for who in ("A", "Bo")):
        writer.write("n", step, MadeCall(history(step, who), replies=[remark(2 * step + 1, who)]))
    return CallIndex.of(folder).calls


@pytest.mark.parametrize("history", [as_messages, as_one_prompt])
def test_a_growing_history_is_stored_and_shown_once(tmp_path, history):
    written(tmp_path / "short", history, 30)
    calls = written(tmp_path / "long", history, 60)
    short, long = ((tmp_path / name / "calls.jsonl").stat().st_size for name in ("short", "long"))
    assert long < 2.2 * short
    assert calls[-2].messages == history(59, "A")
    question, reply = next(exchanges(calls, len(calls) - 2)).turns
    assert history(59, "A")[-1]["content"][-100:] in question.text and len(question.text) < 400
    assert reply.text == remark(119, "A")


def test_a_damaged_line_is_counted_and_a_later_format_refused(tmp_path):
    written(tmp_path / "a", as_one_prompt, 20)
    file = tmp_path / "a/calls.jsonl"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join([*lines[:-3], "{\n", *lines[-2:], '{"cut']))
    index = CallIndex(file).grown()
    assert (len(index.calls), index.damaged) == (38, 2)
    file.write_text(json.dumps({"format": 2}) + "\n")
    with pytest.raises(InputError, match="later release"):
        CallIndex(file).grown()
