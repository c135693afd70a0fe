import shutil

import pytest

from agentcanvas_flows.llm import providers
from tests.engine.graphs import const, graph, out
from tests.harness import TESTS


@pytest.fixture
def bench(bench):
    shutil.copy(TESTS.parent / "workspace/nodesets/corridor.py", bench.workspace / "nodesets")
    return bench


def note_taker(nodeset="basic_agent"):
    """Lists its pad, writes the instruction as a key, and lists that pad and another."""
    nodes = {
        "reset": "corridor__reset",
        "score": "corridor__evaluate",
        "o_metrics": out("metrics"),
        "before": f"{nodeset}__note_list",
        "read": f"{nodeset}__get_instruction",
        "write": f"{nodeset}__note_write",
        "after": f"{nodeset}__note_list",
        "other": (f"{nodeset}__note_list", {"pad_id": "other"}),
        **{f"o_{name}": out(name) for name in ("before", "after", "other")},
    }
    wires = """reset.instruction > before.trigger, before.keys > read.trigger,
        read.instruction > write.key, read.instruction > write.content, write.ok > after.trigger,
        write.ok > other.trigger, before.keys > o_before, after.keys > o_after,
        other.keys > o_other, after.keys > score.trigger, score.metrics > o_metrics"""
    return graph(nodes, wires)


@pytest.mark.parametrize(
    ("nodeset", "hosted"), [("basic_agent", []), ("basic_agent_tools", ["corridor"])]
)
def test_each_episode_of_a_lane_has_its_own_instruction_and_empty_pads(bench, nodeset, hosted):
    bench.write("graphs/notes.json", note_taker(nodeset))
    summary = bench.evaluate("notes", episode_count=4, worker_count=1, hosted=hosted)
    assert summary.completed == 4
    assert len({episode.instruction for episode in summary.episodes}) > 1
    for episode in summary.episodes:
        keys = f'["{episode.instruction}"]'
        assert [episode.outputs[name] for name in ("before", "after", "other")] == [
            "[]",
            keys,
            "[]",
        ]


def test_a_note_is_read_back_and_an_empty_key_is_not_kept(bench):
    nodes = {"key": const("plan"), "blank": const(" "), "text": const("north")}
    nodes |= {"write": "basic_agent__note_write", "refused": "basic_agent__note_write"}
    nodes |= {"read": "basic_agent__note_read", "o_ok": out("ok"), "o_note": out("note")}
    wires = """key > write.key, text > write.content, blank > refused.key, text > refused.content,
        refused.ok > o_ok, later > read.key, read.content > o_note"""
    result = bench.run(graph(nodes | {"later": const("plan")}, wires))
    assert result.outputs == {"ok": False, "note": "north"}


def test_without_an_env_the_instruction_is_a_warned_placeholder(bench):
    nodes = {"read": "basic_agent__get_instruction", "o": out("said")}
    result = bench.run(graph(nodes, "read.instruction > o"))
    assert result.outputs == {"said": "(Habitat not loaded)"}
    assert "Habitat not loaded" in result.warnings[0]


def test_from_a_host_of_its_own_it_fails_rather_than_miss_the_env(bench):
    result = bench.run(note_taker(), hosted=["basic_agent"])
    assert result.failed == ["read"]
    assert "without --host" in result.errors[0]


def looker():
    nodes = {"reset": "corridor__reset", "see": "corridor__observe", "o": out("said")}
    wires = "reset.instruction > see.trigger, see.rgb > look.image, look.response > o"
    return graph(nodes | {"look": "basic_agent__image_analyze"}, wires)


def test_an_absent_model_is_a_placeholder_in_a_run_and_a_failure_in_an_evaluation(bench):
    assert bench.run(looker()).outputs == {"said": "(no LLM profile active — cannot call VLM)"}
    bench.write("graphs/look.json", looker())
    (episode,) = bench.evaluate("look", episode_count=1).episodes
    assert (episode.status, episode.failed_nodes) == ("error", ["look"])


def test_a_failed_model_call_fails_the_node(bench, monkeypatch):
    async def broken(config, request):
        raise RuntimeError("out of memory")

    monkeypatch.setitem(providers.PROVIDERS, "echo", broken)
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "echo")
    result = bench.run(looker())
    assert (result.status, result.failed, result.outputs) == ("error", ["look"], {})
    assert "(VLM error: " in result.errors[0]
    assert "out of memory" in result.errors[0]
