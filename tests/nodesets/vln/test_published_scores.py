"""Real splits and predictions, against the numbers of the public evaluators."""

import gzip
import json

import pytest

from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.nodesets import _vln as vln
from agentcanvas_flows.runs.statistics import interval
from tests.reference_data import reference

DUET_COLUMNS = {
    "ndtw_repeats_kept": "ndtw",
    "sdtw_repeats_kept": "sdtw",
    "spl_reference_length": "spl",
}
THEIR_NAMES = {
    "length": "tl",
    "lengths": "tl",
    "nav_error": "ne",
    "success_rate": "sr",
    "oracle success_rate": "osr",
    "oracle_sr": "osr",
    "dist_to_end_reduction": "goal_progress",
}


@pytest.fixture
def expected():
    return json.loads(reference("data/vln/expected_metrics.json").read_text())


@pytest.fixture
def score(command):
    root = reference("data/vln")
    common = ("--split", "val_unseen", "--data", root, "--per-episode", "--json")
    return lambda dataset, path, *options: command("score", dataset, root / path, *common, *options)


def assert_means(result, recorded):
    wanted = {THEIR_NAMES.get(name, name.lower()): value for name, value in recorded.items()}
    means = {name: result["metrics"][name]["mean"] for name in wanted}
    assert means == pytest.approx(wanted, abs=1e-9, rel=0)


def test_the_interval_allows_for_the_eleven_scans(score):
    result = score("r2r", "trajectories/r2r_val_unseen_random_walk.json.gz")
    episodes = vln.read_episodes("r2r", "val_unseen", reference("data/vln"))
    scans = {episode.episode_id: episode.scan for episode in episodes}
    values = [each["metrics"]["tl"] for each in result["episodes"]]
    low, high = result["metrics"]["tl"]["ci95"]
    own = [scans[each["episode_id"]] for each in result["episodes"]]
    assert (low, high) == pytest.approx(interval(values, own, Metric("any")))
    narrow = interval(values, [], Metric("any"))
    assert high - low > 2 * (narrow[1] - narrow[0])


@pytest.mark.parametrize("name", ["random_walk", "noisy_shortest"])
def test_r2r_matches_episode_by_episode(score, expected, name):
    table = json.loads(
        gzip.decompress(reference("data/vln/expected_per_episode.json.gz").read_bytes())
    )
    file = expected["files"][name]
    plain = {column: column for column in table["columns"] if column not in DUET_COLUMNS}
    for convention, columns in (("matterport", plain), ("duet", DUET_COLUMNS)):
        result = score("r2r", file["path"], "--convention", convention)
        assert result["total"] == 2349
        assert_means(result, {ours: file["metrics"][theirs] for theirs, ours in columns.items()})
        for episode in result["episodes"]:
            row = dict(zip(table["columns"], table[name][episode["episode_id"]], strict=True))
            assert max(abs(episode["metrics"][o] - row[t]) for t, o in columns.items()) < 1e-9


def test_reverie_and_ndh_match(score, expected):
    reverie, ndh = expected["reverie_noisy"], expected["published"]["ndh_seq2seq_iter100"]
    assert_means(score("reverie", reverie["path"]), reverie["metrics"])
    assert_means(score("ndh", ndh["path"]), ndh["logged_by_authors"])


def test_navgpt_s_subset_matches_under_duet_s_rules(score, expected):
    file = expected["published"]["r2r_navgpt_100"]
    result = score("r2r", file["path"], "--subset", "--convention", "duet")
    recorded = {
        name: file["rescored_with_duet_percent"][name] for name in file["logged_by_authors"]
    }
    metres = ("lengths", "nav_error", "oracle_error")
    assert_means(result, {n: v if n in metres else v / 100 for n, v in recorded.items()})
    assert result["coverage"] == "100 of 2,349 episodes of val_unseen"


@pytest.mark.parametrize(
    ("dataset", "split", "count"),
    [
        ("r4r", "val_unseen", 5026 * 9),
        ("rxr", "readme_en", 1),
        ("r2r_ce", "rand100", 100),
        ("rxr_ce", "rand100_en", 100),
    ],
)
def test_the_other_real_splits_are_read(dataset, split, count):
    assert len(vln.read_episodes(dataset, split, reference("data/vln"))) == count
