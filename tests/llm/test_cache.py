import asyncio
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from agentcanvas_flows.errors import ModelCallError
from agentcanvas_flows.llm import providers
from agentcanvas_flows.llm.cache import ModelCache
from agentcanvas_flows.llm.call_record import CallRecord, use_call_record
from agentcanvas_flows.llm.calls import ChatReply, llm_complete
from agentcanvas_flows.llm.profiles import LLMConfig


@pytest.fixture(autouse=True)
def mode(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "all")
    return lambda name: monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", name)


@pytest.fixture
def episode(monkeypatch):
    """Plays two equal calls to a model that numbers its replies; gives them, and the hits."""
    numbers = iter(range(100))

    async def counting(config, request):
        return ChatReply([str(next(numbers))])

    async def play(seed, temperature):
        use_call_record(call_record := CallRecord(episode_seed=seed))
        config, turns = LLMConfig(provider="counting"), [{"role": "user", "content": "hi"}]
        replies = [await llm_complete(config, turns, temperature=temperature) for _ in range(2)]
        return "".join(replies), sum(e["value"].get("cache_hits", 0) for e in call_record.entries)

    monkeypatch.setitem(providers.PROVIDERS, "counting", counting)
    return lambda seed, temperature=None: asyncio.run(play(seed, temperature))


def test_a_sampled_reply_is_replayed_only_for_its_own_seed_and_call(episode):
    assert [episode(1), episode(1), episode(2)] == [("01", 0), ("01", 2), ("23", 0)]
    assert [episode(1, 0), episode(2, 0)] == [("44", 1), ("44", 2)]


def test_a_served_model_is_cached_only_on_request_and_replay_fails_on_a_miss(episode, mode):
    episode(1)
    mode("local")
    assert episode(1) == ("23", 0)
    mode("replay")
    assert episode(1) == ("01", 2)
    with pytest.raises(ModelCallError, match="not in the cache"):
        episode(2)


def test_the_key_holds_the_model_and_every_pixel():
    frame = np.zeros((40, 40), np.uint8)
    ModelCache(["m", "rev1"]).put([frame], 0.1 + 0.2)
    changed = frame.copy()
    changed[20, 20] = 1
    calls = [frame.copy(), changed, frame.reshape(20, 80)]
    assert [ModelCache(["m", "rev1"]).get([call]) for call in calls] == [0.1 + 0.2, None, None]
    assert ModelCache(["m", "rev2"]).get([frame]) is None


def test_it_stays_within_its_size_and_keeps_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE_MB", "0.5")
    cache = ModelCache("m")
    for number in range(400):
        cache.put(number, "x" * 3000)
        assert cache.get(0)
    assert cache.get(1) is None and (tmp_path / "model-calls-1.db").stat().st_size < 0.55 * 2**20


def test_processes_share_it():
    cache = ModelCache("m")
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        list(pool.map(cache.put, range(150), range(150)))
    assert [cache.get(number) for number in range(150)] == list(range(150))


def test_a_damaged_file_costs_only_a_warning(episode, tmp_path, caplog):
    (tmp_path / "model-calls-1.db").write_bytes(b"not a database" * 100)
    assert episode(1) == ("01", 0) and "safe to delete" in caplog.text


def test_a_shard_writes_a_file_of_its_own_which_a_replay_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "all")
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE_PART", "-node7")
    ModelCache("m").put("call", 0)
    assert [path.name for path in tmp_path.glob("*.db")] == ["model-calls-1-node7.db"]
    monkeypatch.delenv("AGENTCANVAS_MODEL_CACHE_PART")
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "replay")
    assert ModelCache("m").get("call") == 0
