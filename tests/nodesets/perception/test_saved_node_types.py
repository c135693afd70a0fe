"""AgentCanvas's perception node types: its ports and formats, and the weights that it names."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import InputError, image_to_base64
from agentcanvas_flows.nodes.catalog import bundled_nodesets
from tests.nodesets.perception.tiny import IMAGES, plain_detections, plain_masks, torch
from tests.reference_data import reference

pytestmark = pytest.mark.slow

GROUND, SAM = "model_grounding_dino__detect", "model_sam__segment_box"
DINO, DEPTH = "model_dinov2__extract_features", "model_depth_anything__estimate_depth"
TOOLS = {
    node_type: tool
    for name, entry in bundled_nodesets().items()
    for node_type, tool in entry.tools.items()
    if name.startswith("model_")
}
IMAGE, PNG = IMAGES[0], image_to_base64(IMAGES[0])
VIEWS = [{"rgb_base64": image_to_base64(image)} for image in IMAGES]


def unpacked(text):
    packed = json.loads(text)
    return np.frombuffer(base64.b64decode(packed["b64"]), packed["dtype"]).reshape(packed["shape"])


@pytest.mark.parametrize("node_type", TOOLS)
def test_ports_and_defaults_are_agentcanvass(node_type):
    listed = json.loads(reference("data/saved-graphs/node-ports.json").read_text())
    theirs, tool = listed["node_types"][node_type], TOOLS[node_type]
    assert {p.name + "?" * p.optional: p.wire_type for p in tool.input_ports} == theirs["inputs"]
    assert {p.name: p.wire_type for p in tool.output_ports} == theirs["outputs"]
    assert {key: str(tool.read_setting({}, key)) for key in theirs["config"]} == theirs["config"]


@pytest.mark.parametrize(
    ("node_type", "config", "name"),
    [
        (
            GROUND,
            {"variant": "native", "box_threshold": "0.4"},
            "IDEA-Research/grounding-dino-tiny",
        ),
        (
            GROUND,
            {"ckpt": "w/groundingdino_swinb_cogcoor.pth"},
            "IDEA-Research/grounding-dino-base",
        ),
        (SAM, {"variant": "sam1", "ckpt": "w/sam_vit_h_4b8939.pth"}, "facebook/sam-vit-huge"),
        (SAM, {"ckpt": "C:\\w\\sam_vit_l_0b3195.pth"}, "facebook/sam-vit-large"),
        (SAM, {"ckpt": "me/my-sam"}, "me/my-sam"),
        (DINO, {}, "facebook/dinov2-with-registers-small"),
        (DINO, {"hub_model": "dinov2_vitb14"}, "facebook/dinov2-base"),
        (DINO, {"backend": "hf", "hf_model": "me/dino"}, "me/dino"),
    ],
)
def test_saved_settings_name_the_same_weights(node_type, config, name):
    assert TOOLS[node_type].check_config(config) == []
    assert TOOLS[node_type].model_spec(config).name == name


@pytest.mark.parametrize(
    ("node_type", "config", "said"),
    [
        (SAM, {"variant": "sam2"}, "has only sam1"),
        (SAM, {"ckpt": "w/tuned.pth"}, "no known copy"),
        (GROUND, {"ckpt": "w/sam_vit_h_4b8939.pth"}, "no known copy"),
        (DINO, {"hub_model": "dinov2_vits14_lc"}, "no known copy"),
        (DINO, {"backend": "onnx"}, "use hub or hf"),
    ],
)
def test_other_weights_are_refused_and_not_replaced(node_type, config, said):
    [fault] = TOOLS[node_type].check_config(config)
    assert said in fault


@pytest.mark.parametrize(("name", "count"), [("aoplanner_ce", 8), ("smartway_ce", 1)])
def test_the_saved_graphs_nodes_are_valid_as_they_are(name, count):
    graph = json.loads(reference(f"data/saved-graphs/graphs/vln/verified/{name}.json").read_text())
    ours = [node for node in graph["nodes"] if node["type"] in TOOLS]
    assert [TOOLS[node["type"]].check_config(node["config"]) for node in ours] == [[]] * count


def test_a_workspaces_own_nodeset_wins(bench):
    own = """
        from agentcanvas_flows.nodes import BaseCanvasNode, BaseNodeSet, PortDef

        class Segment(BaseCanvasNode):
            node_type = "model_sam__segment_box"
            output_ports = [PortDef("masks", "TEXT")]

            async def forward(self, inputs, ctx):
                return {"masks": "mine"}

        class Sam(BaseNodeSet):
            name = "model_sam"

            def get_tools(self):
                return [Segment()]
    """
    bench.write("nodesets/model_sam.py", own)
    out = {"id": "out", "type": "graphOut", "config": {"portName": "masks"}}
    edge = {"id": "e", "source": "sam", "sourceHandle": "masks", "target": "out"}
    sam = {"id": "sam", "type": SAM, "config": {"variant": "sam2"}}
    bench.write("graphs/g.json", {"nodes": [sam, out], "edges": [edge | {"targetHandle": "value"}]})
    assert bench.run("g").outputs == {"masks": "mine"}


def assert_boxes(text, boxes, scores, phrases):
    found = json.loads(text)
    assert (found["count"], found["image_w"], found["image_h"]) == (len(boxes), 80, 48)
    assert [box["xyxy"] for box in found["boxes"]] == boxes.round().tolist() != []
    assert [box["phrase"] for box in found["boxes"]] == phrases
    np.testing.assert_allclose([box["score"] for box in found["boxes"]], scores, atol=1e-5)
    return found


def test_grounding_dino(nodes, saved):
    folder, *model = saved("grounding_dino")
    expected = plain_detections(*model, IMAGE, 0.4, "ground.", text_threshold=0.4)
    found = nodes.fire(GROUND, {"image_b64": PNG}, ckpt=folder, box_threshold="0.4")
    assert assert_boxes(found["result"], *expected)["text_prompt"] == "ground"
    none = nodes.fire(GROUND, {"image_b64": PNG}, ckpt=folder, box_threshold="1")
    assert json.loads(none["result"])["boxes"] == []


@pytest.mark.parametrize("queries", [["bed", "tv"], '["bed", "tv"]', "bed, tv,"])
def test_owlv2(nodes, saved, queries):
    folder, *model = saved("owlv2")
    expected = plain_detections(*model, IMAGE, 0.1, [["bed", "tv"]], text_labels=[["bed", "tv"]])
    found = nodes.fire(
        "model_owlv2__detect", {"image_b64": PNG, "queries": queries}, model_id=folder
    )
    assert assert_boxes(found["result"], *expected)["queries"] == ["bed", "tv"]


def test_sam(nodes, saved):
    folder, *model = saved("sam")
    [mask], [score] = plain_masks(*model, IMAGE, input_boxes=[[[5, 4, 60, 40]]])
    found = json.loads(
        nodes.fire(SAM, {"image": PNG, "boxes": "[5,4,60,40]"}, ckpt=folder)["masks"]
    )
    [entry] = found["masks"]
    picture = Image.open(io.BytesIO(base64.b64decode(entry["mask_b64"])))
    assert picture.mode == "L" and np.array_equal(picture, mask * 255)
    left, top, right, bottom = picture.getbbox()
    assert (entry["bbox_xyxy"], entry["area"]) == ([left, top, right - 1, bottom - 1], mask.sum())
    assert entry["iou_score"] == pytest.approx(score, abs=1e-4)
    none = json.loads(nodes.fire(SAM, {"image": PNG, "boxes": "[]"}, ckpt=folder)["masks"])
    assert none == {"masks": [], "count": 0, "image_w": 80, "image_h": 48}


def test_dinov2_gives_class_tokens_of_images_that_the_named_processor_prepared(nodes, saved):
    (folder, network, _), other = saved("dinov2"), saved("metric")
    with torch.no_grad():
        plain = network(**other.processor(images=IMAGES, return_tensors="pt")).pooler_output
    settings = {"backend": "hf", "hf_model": folder, "processor_id": other.folder}
    found = nodes.fire(DINO, {"views": VIEWS}, **settings)
    np.testing.assert_allclose(unpacked(found["features"]), plain, atol=1e-4)
    assert nodes.prepare(DINO, **settings)[0]["processor_id"] == other.folder


def test_clip(nodes, saved):
    folder, network, processor = saved("clip")
    labels = ["bed", "tv"]
    with torch.no_grad():
        plain = network(**processor(images=IMAGES, text=labels, padding=True, return_tensors="pt"))
    inputs = {"images": [PNG, *VIEWS[1:]], "texts": labels, "labels": labels}
    for verb, expected in (("image", plain.image_embeds), ("text", plain.text_embeds)):
        found = nodes.fire(f"model_clip__encode_{verb}", inputs, model_id=folder)
        np.testing.assert_allclose(unpacked(found["embeddings"]), expected, atol=1e-5)
    scores = json.loads(nodes.fire("model_clip__classify", inputs, model_id=folder)["scores"])
    np.testing.assert_allclose(scores["logits"], plain.logits_per_image, atol=1e-3)
    np.testing.assert_allclose(scores["probs"], plain.logits_per_image.softmax(1), atol=1e-3)
    best = [labels[row.argmax()] for row in plain.logits_per_image]
    assert [top["label"] for top in scores["top"]] == best


def test_depth_anything_says_what_its_model_gives(nodes, saved):
    folder = saved("relative").folder
    found = nodes.fire(DEPTH, {"images": VIEWS}, model_id=folder)["depth"]
    own = nodes.fire("perception__relative_depth", {"image": IMAGES[2]}, model=folder)
    np.testing.assert_array_equal(unpacked(found)[2], own["nearness"], strict=True)
    assert json.loads(found)["depth_type"] == "relative"
    with pytest.raises(InputError, match=r"'depth_type' is 'metric', but .* gives relative"):
        nodes.prepare(DEPTH, model_id=folder, depth_type="metric")
