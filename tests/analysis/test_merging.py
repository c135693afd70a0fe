"""Shards, and the run that is made of them."""

import random
from collections import Counter

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows import InputError
from agentcanvas_flows.episodes.selection import shard_of
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.results import Episode
from tests.analysis.runs import FAILED, REJECTED, store
from tests.reference_data import reference


def episodes(scenes):
    return [Episode(key=f"e{n}", episode_index=n, scene_id=s) for n, s in enumerate(scenes)]


def shards(selected, count):
    return [shard_of(selected, f"{number}/{count}") for number in range(count)]


def test_shards_hold_every_episode_once_and_none_is_empty_or_far_too_large():
    draw = random.Random(0)
    for _ in range(200):
        names = ["", *"abcdefgh"][draw.randrange(2) : draw.randint(2, 9)]
        selected = episodes(draw.choices(names, k=draw.randint(1, 60)))
        parts = shards(selected, count := draw.randint(1, min(12, len(selected))))
        assert sorted(e.episode_index for part in parts for e in part) == list(range(len(selected)))
        assert all(0 < len(part) <= 2.5 * len(selected) / count for part in parts)


def test_scenes_stay_together_where_they_can():
    sizes = [18, 60, 141, 177, 183, 270, 300, 300, 300, 300, 300]
    selected = episodes([f"s{n}" for n, size in enumerate(sizes) for _ in range(size)])
    homes = Counter(scene for part in shards(selected, 8) for scene in {e.scene_id for e in part})
    assert set(homes.values()) == {1}


@pytest.mark.parametrize("shard", ["3/3", "1", "-1/2", "0/0", "a/b", "0/61"])
def test_a_shard_that_cannot_be_is_refused(bench, shard):
    with pytest.raises(InputError, match=f"--shard {shard}"):
        bench.evaluate("my_env_graph", shard=shard)


def test_a_missing_shard_counts_against_the_score_until_a_resume_plays_it(bench):
    options = {"episode_count": 9, "tags": ["t"]}
    parts = [bench.evaluate("my_env_graph", shard=f"{n}/3", **options) for n in (0, 2)]
    assert parts[0].coverage.endswith(", shard 0/3")
    merged = bench.json("merge", *(part.run_id for part in parts), exits=1)
    assert (merged["status"], merged["total"], merged["tags"]) == ("incomplete", 9, ["t"])
    assert merged["pending"] and "of shard 1/3" in merged["error"]
    assert merged["metrics"]["success"]["n"] == 9
    other = bench.evaluate("my_env_graph", shard="1/3", episode_indices=[20, 21, 22])
    with pytest.raises(InputError, match="not shards of the same episodes"):
        acf.merge([parts[0].run_dir, other.run_dir], out=bench.out)
    resumed = bench.evaluate(resume=merged["run_id"])
    assert resumed.metrics == bench.evaluate("my_env_graph", **options).metrics
    assert acf.open_run(parts[0].run_dir).summary.episodes == parts[0].episodes


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"first": 1}, "overlap: both have episode 1"),
        ({"fingerprints": {"graph": "b"}}, "differ in: graph"),
        ({"fingerprints": {"nodeset mine": "b"}}, "differ in: nodeset mine"),
        ({"request": {"seed": 1}}, r"seed \(0 and 1\)"),
        ({"request": {"step_budget": 5}}, "step_budget"),
        ({"loaded": {"vlm": {"revision": "b"}}}, "models: vlm revision went from a to b"),
        ({"conventions": {"rule": "b"}}, "convention for rule"),
        ({"split": "test"}, "split"),
        ({"split_size": 99}, "different data"),
    ],
)
def test_parts_that_differ_or_overlap_are_refused(tmp_path, other, cause):
    usual = {"loaded": {"vlm": {"revision": "a"}}}
    parts = store(tmp_path, [1, 0], **usual), store(tmp_path, [1], **{"first": 2, **usual, **other})
    with pytest.raises(InputError, match=cause):
        acf.merge(parts, out=tmp_path)
    assert len(RunFolder.all_in(tmp_path)) == 2


def test_ranges_merge_with_their_failures_but_not_while_one_runs(tmp_path):
    parts = store(tmp_path, [1], first=2, request={"worker_count": 8}), store(tmp_path, [1, FAILED])
    with RunFolder.find(tmp_path, parts[0]).held(), pytest.raises(InputError, match="not ended"):
        acf.merge(parts, out=tmp_path)
    with pytest.raises(InputError, match="named twice"):
        acf.merge([parts[0], parts[0]], out=tmp_path)
    merged = acf.merge(parts, out=tmp_path)
    assert (merged.status, merged.errors, merged.merged_from) == ("incomplete", 1, list(parts))
    assert merged.metrics["success"].bounds == pytest.approx((2 / 3, 1))


@pytest.mark.soak
def test_eight_shards_of_r2r_give_the_whole_run_and_its_export_rescores(bench, tmp_path):
    options = {"data": reference("data/vln"), "log_level": "off"}
    for number in range(8):
        bench.evaluate("mp3d_random", shard=f"{number}/8", name="r2r", **options)
    merged, whole = acf.merge("r2r", out=bench.out), bench.evaluate("mp3d_random", **options)
    assert (merged.completed, merged.metrics) == (2349, whole.metrics)
    assert [e.metrics for e in merged.episodes] == [e.metrics for e in whole.episodes]
    file = bench.json("export", "r2r", "--format", "leaderboard")["file"]
    scored = bench.json("score", "r2r", file, "--split", "val_unseen", "--data", options["data"])
    for name, metric in scored["metrics"].items():
        assert metric["mean"] == pytest.approx(merged.metrics[name].mean, abs=1e-12)


@pytest.mark.parametrize("failure", [FAILED, REJECTED])
def test_a_merge_advises_a_resume_only_if_it_would_play_something(tmp_path, failure):
    parts = [store(tmp_path, [1, failure]), store(tmp_path, [1, 1], first=2)]
    assert ("--resume" in acf.merge(parts, out=tmp_path).error) == (failure == FAILED)
