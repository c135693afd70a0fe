"""A small copy of OpenEQA's folder, and a model that answers and judges."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.llm.model_server import KEY, completion, model_server

HISTORIES = {"hm3d": "hm3d-v0/000-hm3d-A", "scannet": "scannet-v0/001-scannet-B"}
ROWS = [
    ("What is red?", "A sofa", "object recognition", "hm3d"),
    ("How many chairs?", "2", "spatial understanding", "hm3d"),
    ("Where is the cat?", "On the bed", "object localization", "scannet"),
]


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Frame i of each history has the grey level i. HM3D's has OpenEQA's layout, and geometry."""
    root = tmp_path / "data" / "openeqa"
    for source, layout in (("hm3d", "frames"), ("scannet", "episodes")):
        (folder := root / layout / HISTORIES[source]).mkdir(parents=True)
        for i in range(12):
            Image.new("RGB", (64, 36), (i, i, i)).save(folder / f"{i:05d}-rgb.png")
        Image.fromarray(np.full((4, 4), 13107, np.uint16)).save(folder / "00001-depth.png")
        np.savetxt(folder / "00001.txt", np.eye(4))
        np.savetxt(folder / "00002.txt", np.full((4, 4), -np.inf))
        np.savetxt(folder / "intrinsic_color.txt", np.diag([960, 1142, 1, 1]))
    keys = ("question", "answer", "category")
    rows = [
        dict(zip(keys, row, strict=False), question_id=f"q{i}", episode_history=HISTORIES[row[3]])
        for i, row in enumerate(ROWS)
    ]
    (root / "open-eqa-v0.json").write_text(json.dumps(rows))
    monkeypatch.setenv("OPENEQA_DATA_DIR", str(root))
    return root


@pytest.fixture
def model(bench, monkeypatch):
    """The active profile, `mock`. It says "A sofa", and gives a judge's `marks` by question."""
    with model_server() as server:
        server.marks = {"What is red?": "5", "How many chairs?": "Your mark: 1"}

        def script(body):
            asked = json.dumps(body["messages"])
            if "mark" not in asked.lower():
                return completion("Answer: A sofa")
            return completion(next((m for q, m in server.marks.items() if q in asked), "3"))

        server.script = script
        profile = {"provider": "custom", "model": "m", "base_url": server.url}
        profiles = {"mock": profile | {"api_key_env": "MOCK_KEY"}}
        bench.write("profiles.json", {"active": "mock", "profiles": profiles})
        monkeypatch.setenv("MOCK_KEY", KEY)
        yield server
