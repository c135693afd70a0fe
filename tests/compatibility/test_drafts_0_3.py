"""The drafts that release 0.3 stored. Never edit that folder: mend the reader."""

import shutil
from pathlib import Path

from agentcanvas_flows.editing.stored_drafts import StoredDrafts


def test_an_edited_graph_and_a_new_one_come_back_in_a_moved_workspace(tmp_path):
    root = shutil.copytree(Path(__file__).with_name("drafts-0.3") / "workspace", tmp_path / "moved")
    drafts, before = StoredDrafts(root), (root / "graphs/greeting.json").read_bytes()
    edited, new = map(drafts.read, drafts.names())
    assert (new.path, new.graph.name, new.graph.step_budget) == (None, "new", 8)
    assert edited.changed and not edited.outdated
    saved = edited.save(root, "greeting").read_bytes()
    assert saved == before.replace("café".encode(), "thé".encode())
