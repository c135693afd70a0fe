import json

import pytest

from agentcanvas_flows.analysis.divergence import first_divergence
from agentcanvas_flows.runs.folder import RunFolder
from tests.analysis.runs import store

FRAME = {"__type": "asset", "path": "assets/f.jpg", "shape": [2, 2, 3], "dtype": "uint8"}


@pytest.fixture
def played(tmp_path):
    """A run whose episode logged these (step, node, fields)."""

    def write(firings, nodes=("see", "act"), picture=b"dark"):
        graph = {"nodes": [{"id": name, "type": "t"} for name in nodes], "edges": []}
        folder = RunFolder.find(tmp_path, store(tmp_path, [1], graph=graph))
        place = folder.episode_dir("ep0000")
        (place / "assets").mkdir()
        (place / "assets/f.jpg").write_bytes(picture)
        fixed = {"timestamp": 0, "execution_id": "e", "source": "eval", "node_type": "t"}
        lines = (fixed | {"step": step, "node_id": node} | rest for step, node, rest in firings)
        text = "".join(json.dumps(line) + "\n" for line in lines)
        (place / "log.jsonl").write_text(text.replace("HERE", str(place)))
        return folder

    return write


def gives(value):
    return {"outputs": {"out": value}}


def said(a, b):
    return first_divergence(a, b, "ep0000").description


def test_the_earliest_of_several_differences_is_found(played):
    a, b = (
        played(
            [(0, "see", gives(0)), (1, "see", gives(0)), (1, "act", gives(n)), (2, "see", gives(n))]
        )
        for n in (1, 2)
    )
    found = first_divergence(a, b, "ep0000")
    assert found.description == "At step 1, node act differs in outputs.out."
    assert (found.a.outputs, found.b.outputs) == ({"out": 1}, {"out": 2})


def test_frames_are_compared_by_their_pictures(played):
    log = [(0, "see", gives(FRAME))]
    assert "node see differs" in said(played(log), played(log, picture=b"light"))
    unpictured = [(0, "see", gives({"__type": "ndarray", "shape": [2, 2, 3], "dtype": "uint8"}))]
    assert "the same values" in said(played(log), played(unpictured))


def test_folders_addresses_and_an_added_node_are_no_divergence(played):
    a = played([(0, "see", gives(["HERE/a.gif", "<Map at 0x1f>"]))])
    log = [(0, "view", gives(1)), (0, "see", gives(["HERE/a.gif", "<Map at 0x2e>"]))]
    assert "the same values" in said(a, played(log, nodes=("see", "act", "view")))


def test_a_failure_or_an_early_end_is_a_divergence(played):
    whole = played([(0, "see", gives(1)), (1, "act", gives(1))])
    assert said(played([(0, "see", gives(1))]), whole) == "At step 1, node act fires only in B."
    failing = played([(0, "see", {"outputs": {}, "error": "boom"})])
    assert said(whole, failing) == "At step 0, node see differs in outputs.out, error."


def test_a_log_without_values_is_not_taken_for_agreement(played):
    assert "The log of B holds no values" in said(
        played([(0, "see", gives(1))]), played([(0, "see", {})])
    )


@pytest.mark.parametrize("damage", ['{"step": 1, "no', "[]", '{"step": 1}'])
def test_a_damaged_line_is_named(played, damage):
    a, b = (played([(0, "see", gives(1)), (1, "act", gives(1))]) for _ in range(2))
    log = b.episode_dir("ep0000") / "log.jsonl"
    log.write_text(f"{log.read_text().splitlines()[0]}\n{damage}\n")
    assert "only in A. Line 2 of B's log is damaged" in said(a, b)


def test_a_step_of_only_added_nodes_does_not_shift_the_rest(played):
    added = [(0, "view::dyn0::dyn1", gives(1)), (0, "view", gives(1)), (1, "see", gives(1))]
    found = said(played(added[2:]), played(added, nodes=("see", "act", "view")))
    assert found.endswith("the same values. Only one has view.")


def test_a_renamed_folder_is_no_divergence(played, tmp_path):
    a, b = (played([(0, "see", gives("HERE/a.gif"))]) for _ in range(2))
    assert "the same values" in said(a, RunFolder(b.path.rename(tmp_path / "baseline")))


def test_long_words_such_as_base64_are_compared_at_once(played):
    a, b = (played([(0, "see", gives(letter * 500_000))]) for letter in "ab")
    assert "node see differs" in said(a, b)
