"""The perception nodes on tiny models with random weights, against plain transformers calls."""

import json
import subprocess
import sys

import numpy as np
import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.nodes import AgentCanvasError, InputError, MissingExtraError
from agentcanvas_flows.runs.log import read_firings
from tests.nodesets.perception import tiny
from tests.nodesets.perception.tiny import IMAGES, TALL, plain_detections, plain_masks, torch

pytestmark = pytest.mark.slow

DETECT, BOXES, POINTS = (f"perception__{v}" for v in ("detect", "segment_boxes", "segment_points"))
DEPTH, RELATIVE = "perception__depth", "perception__relative_depth"
OF_IMAGES, OF_TEXTS = "perception__embed_images", "perception__embed_texts"
IMAGE, BOX = IMAGES[0], [5, 4, 60, 40]


def assert_found(found, boxes, scores, labels):
    assert len(labels) > 1 and found["labels"] == labels
    np.testing.assert_allclose(found["boxes"], boxes, atol=1e-3)
    np.testing.assert_allclose(found["scores"], scores, atol=1e-5)


def test_a_closed_set_gives_what_was_asked_for_as_it_was_spelt(nodes, saved):
    folder, *model = saved("detr")
    boxes, scores, numbers = plain_detections(*model, IMAGE, 0.0)
    names = np.array(["N/A", "couch", "potted plant", "tv"])[numbers]
    real = names != "N/A"
    every = nodes.fire(DETECT, {"image": IMAGE}, model=folder, labels="*", threshold=0)
    assert_found(every, boxes[real], scores[real], names[real].tolist())

    word = max(set(names[real]), key=names.tolist().count)
    settings = {"model": folder, "threshold": 0, "synonyms": f"my goal={word.upper()}"}
    one = nodes.fire(DETECT, {"image": IMAGE, "labels": "My_Goal"}, **settings)
    kept = names == word
    assert 0 < kept.sum() < real.sum()
    assert_found(one, boxes[kept], scores[kept], ["My_Goal"] * kept.sum())


def test_owl_finds_any_text_in_an_image_that_is_not_square(nodes, saved):
    folder, *model = saved("owlv2")
    labels = ["bed", "tv monitor"]
    expected = plain_detections(*model, IMAGE, 0.3, [labels], text_labels=[labels])
    found = nodes.fire(DETECT, {"image": IMAGE, "labels": labels}, model=folder, threshold=0.3)
    assert_found(found, *expected)
    assert set(found["labels"]) == set(labels)


def test_grounding_dino_gives_each_box_the_label_of_its_best_word(nodes, saved):
    folder, network, processor = saved("grounding_dino")
    labels = ["potted plant", "chair"]
    with torch.no_grad():
        outputs = network(**processor(images=IMAGE, text=[labels], return_tensors="pt"))
    # The tokens are: [CLS] potted plant . chair . [SEP]
    scores, best = outputs.logits[0][:, [1, 2, 4]].sigmoid().max(-1)
    order = scores.argsort(descending=True).tolist()[:8]
    least = float(scores.sort(descending=True).values[7:9].mean())
    found = nodes.fire(DETECT, {"image": IMAGE, "labels": labels}, model=folder, threshold=least)
    assert found["labels"] == [labels[int(best[i] == 2)] for i in order]
    np.testing.assert_allclose(found["scores"], scores[order], atol=1e-5)
    nothing = nodes.fire(DETECT, {"image": IMAGE, "labels": labels}, model=folder, threshold=1)
    assert (nothing["boxes"], nothing["labels"]) == ([], [])


@pytest.mark.parametrize(
    ("node", "given", "prompts"),
    [
        (BOXES, [BOX, [0, 0, 9, 30]], {"input_boxes": [[BOX, [0, 0, 9, 30]]]}),
        (BOXES, np.array(BOX), {"input_boxes": [[BOX]]}),
        (POINTS, [70, 9], {"input_points": [[[[70, 9]]]], "multimask": True}),
        (
            POINTS,
            [[[70, 9], [3, 40, 0]]],
            {"input_points": [[[[70, 9], [3, 40]]]], "input_labels": [[[1, 0]]]},
        ),
    ],
)
def test_masks_are_sams(nodes, saved, node, given, prompts):
    folder, *model = saved("sam")
    masks, scores = plain_masks(*model, IMAGE, **prompts)
    found = nodes.fire(node, {"image": IMAGE, node.rpartition("_")[2]: given}, model=folder)
    assert 0 < masks.mean() < 1 and (found["masks"] != masks).sum() <= 1
    np.testing.assert_array_equal(found["mask"], found["masks"].any(0))
    np.testing.assert_allclose(found["scores"], scores, atol=1e-4)


def test_no_boxes_give_no_masks_and_no_call(nodes, saved):
    found = nodes.fire(BOXES, {"image": IMAGE, "boxes": []}, model=saved("sam").folder)
    assert (found["masks"].shape, found["mask"].any(), found["log"]) == ((0, 48, 80), False, {})


@pytest.mark.parametrize(
    ("kind", "node", "port", "other"),
    [("metric", DEPTH, "depth", RELATIVE), ("relative", RELATIVE, "nearness", DEPTH)],
)
def test_depth_is_given_only_as_what_it_is(nodes, saved, kind, node, port, other):
    folder, network, processor = saved(kind)
    with torch.no_grad():
        outputs = network(**processor(images=IMAGE, return_tensors="pt"))
    [plain] = processor.post_process_depth_estimation(outputs, [(48, 80)])
    found = nodes.fire(node, {"image": IMAGE}, model=folder)
    assert found[port].std() > 0 and found["log"]["depth_map"].shape == IMAGE.shape
    np.testing.assert_allclose(found[port], plain["predicted_depth"], atol=1e-5)
    assert nodes.prepare(node, model=folder)[0]["depth"] == kind
    with pytest.raises(InputError, match=f"gives {kind} depth.* Use {node},"):
        nodes.prepare(other, model=folder)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_embeddings_of_images_and_texts_are_the_models_own(nodes, saved, name):
    folder, network, processor = saved(name)
    texts = ["a bed", "tv"]
    given = processor(images=[IMAGE, TALL], text=texts, padding="max_length", return_tensors="pt")
    with torch.no_grad():
        plain = network(**given)
    of_images = nodes.fire(OF_IMAGES, {"images": [IMAGE, TALL]}, model=folder)["embeddings"]
    of_texts = nodes.fire(OF_TEXTS, {"texts": texts}, model=folder)["embeddings"]
    np.testing.assert_allclose(of_images, plain.image_embeds, atol=1e-5)
    np.testing.assert_allclose(of_texts, plain.text_embeds, atol=1e-5)


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_a_classifiers_embedding_is_what_its_last_layer_reads(nodes, saved, name):
    folder, network, processor = saved(name)
    read = []
    with torch.no_grad(), network.classifier.register_forward_pre_hook(lambda _, x: read.extend(x)):
        network(**processor(images=IMAGE, return_tensors="pt"))
    rows = nodes.fire(OF_IMAGES, {"images": IMAGE}, model=folder)["embeddings"]
    np.testing.assert_allclose(rows, torch.nn.functional.normalize(read[0].flatten(1)), atol=1e-5)


KINDS = [
    (DETECT, "detr", "scores", [{"labels": "*"}] * 4),
    (DETECT, "owlv2", "scores", [{"labels": x} for x in ("bed", "tv, sofa", "bed", "bed")]),
    (DETECT, "grounding_dino", "scores", [{"labels": x} for x in ("chair", "potted plant") * 2]),
    (BOXES, "sam", "scores", [{"boxes": [[1, 2, 30, 30]] * n} for n in (1, 2, 1, 3)]),
    (POINTS, "sam", "scores", [{"points": [[[9, 9]] * n]} for n in (1, 3, 1, 2)]),
    (DEPTH, "metric", "depth", [{}] * 4),
    (OF_IMAGES, "dinov2", "embeddings", [{}] * 4),
]


def samples_of(further):
    images = [*IMAGES, TALL]
    return [{"image": i, "images": i, **more} for i, more in zip(images, further, strict=True)]


@pytest.mark.parametrize(("node", "name", "port", "further"), KINDS)
def test_a_result_does_not_depend_on_its_batch(nodes, saved, node, name, port, further):
    samples, settings = samples_of(further), {"model": saved(name).folder, "threshold": 0}
    alone = [nodes.fire(node, sample, **settings)[port] for sample in samples]
    assert np.size(alone[0]) and not np.array_equal(alone[0], alone[2])
    for at_once, tolerance in ((None, 0), (4, 1e-4)):
        together = nodes.fire_all(node, samples, images_at_once=at_once, **settings)
        for one, other in zip(alone, together, strict=True):
            np.testing.assert_allclose(other[port], one, rtol=0, atol=tolerance)


def test_like_images_share_one_pass(nodes, saved, monkeypatch):
    passes, kind = [], type(saved("detr").network)
    forward = kind.forward

    def counting(self, **inputs):
        passes.append(len(inputs["pixel_values"]))
        return forward(self, **inputs)

    monkeypatch.setattr(kind, "forward", counting)
    nodes.fire_all(DETECT, samples_of(KINDS[0][3]), model=saved("detr").folder, images_at_once=8)
    assert passes == [3, 1]


@pytest.mark.parametrize(("node", "name", "port", "further"), KINDS)
def test_the_cache_gives_the_same_and_only_for_the_same(
    nodes, saved, monkeypatch, tmp_path, node, name, port, further
):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "local")
    samples, settings = samples_of(further), {"model": saved(name).folder, "threshold": 0}
    fresh = nodes.fire(node, samples[0], **settings)
    again, other = nodes.fire_all(node, samples[:2], **settings)
    usage = [each["log"]["usage"] for each in (fresh, again, other)]
    assert usage == [{"model_calls": 1}, {"cache_hits": 1}, {"model_calls": 1}]
    for key in fresh.keys() - {"log", "_log"}:
        np.testing.assert_array_equal(again[key], fresh[key], strict=True)
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "replay")
    with pytest.raises(AgentCanvasError, match="not in the cache"):
        nodes.fire(node, samples[0], dtype="bfloat16", **settings)


@pytest.mark.parametrize(("node", "name", "port", "further"), KINDS)
def test_half_precision_runs(nodes, saved, node, name, port, further):
    settings = {"model": saved(name).folder, "threshold": 0, "dtype": "bfloat16"}
    assert np.size(nodes.fire(node, samples_of(further)[0], **settings)[port])
    assert nodes.prepare(node, **settings)[0]["dtype"] == "bfloat16"


@pytest.mark.parametrize(
    ("node", "name", "inputs", "settings", "said"),
    [
        (DETECT, "detr", {"labels": "plant"}, {}, "nearest of its labels are: potted plant."),
        (DETECT, "detr", {"labels": "sofa"}, {}, "include: couch, potted plant, tv. Name one"),
        (DETECT, "detr", {"labels": "N/A"}, {}, "not trained to find"),
        (DETECT, "detr", {"labels": []}, {}, "nothing to look for"),
        (DETECT, "detr", {"labels": [3]}, {}, "has 3 at 0"),
        (DETECT, "detr", {"labels": "sofa, couch"}, {"synonyms": "sofa=couch"}, "both mean"),
        (DETECT, "detr", {"labels": "tv"}, {"synonyms": "sofa"}, "write it as 'sofa=couch'"),
        (DETECT, "detr", {"labels": "tv", "image": IMAGE / 255}, {}, "a float64 array"),
        (DETECT, "detr", {"labels": "tv", "image": "cat.png"}, {}, "no PNG or JPEG"),
        (DETECT, "owlv2", {"labels": "*"}, {}, "no fixed labels"),
        (DETECT, "owlv2", {"labels": "a very long description"}, {}, "reads at most 16"),
        (DETECT, "owlv2", {"labels": "tv"}, {"image_side": 64}, "takes one size"),
        (DETECT, "grounding_dino", {"labels": "chair " * 20}, {}, "reads at most 16"),
        (DETECT, "clip", {}, {}, "of type 'clip'. This node needs a detector"),
        (BOXES, "detr", {}, {}, "needs a SAM"),
        (BOXES, "sam", {"boxes": [[9, 9, 2, 20]]}, {}, "ends before it begins"),
        (BOXES, "sam", {"boxes": [[1, 2, 3]]}, {}, "Give a list of"),
        (BOXES, "sam", {"boxes": [[1, 2, 3, np.nan]]}, {}, "Give a list of"),
        (BOXES, "sam", {"boxes": None}, {}, "is None"),
        (BOXES, "sam", {"boxes": [BOX] * 2000}, {}, "the most is 1024"),
        (POINTS, "sam", {"points": [[9, 70]]}, {}, "80 wide and 48 high"),
        (POINTS, "sam", {"points": [[]]}, {}, "Give for each object"),
        (DEPTH, "dinov2", {}, {}, "whose unit is known"),
        (OF_IMAGES, "sam", {}, {}, "an encoder of images"),
        (OF_TEXTS, "dinov2", {"texts": "tv"}, {}, "reads no text"),
        (OF_TEXTS, "clip", {"texts": "a very long description"}, {}, "reads at most 16"),
    ],
)
def test_bad_input_is_refused_with_the_fix(nodes, saved, node, name, inputs, settings, said):
    with pytest.raises(InputError, match=said):
        nodes.fire(node, {"image": IMAGE, **inputs}, model=saved(name).folder, **settings)


def test_an_unknown_label_in_the_settings_refuses_the_run(nodes, saved):
    with pytest.raises(InputError, match="not trained to find 'sofa'"):
        nodes.prepare(DETECT, model=saved("detr").folder, labels="tv, sofa")


def test_broken_weights_fail_and_do_not_find_nothing(nodes, tmp_path):
    network, processor = tiny.detr()
    processor.save_pretrained(tmp_path)
    weights = network.state_dict()
    weights["class_labels_classifier.bias"][0] = np.nan
    network.save_pretrained(tmp_path, state_dict=dict(weights))
    with pytest.raises(AgentCanvasError, match="not finite"):
        nodes.fire(DETECT, {"image": IMAGE, "labels": "tv"}, model=str(tmp_path))
    del weights["class_labels_classifier.bias"]
    network.save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(InputError, match="lacks 1 weights"):
        tiny.Nodes().prepare(DETECT, model=str(tmp_path))


def test_a_missing_package_names_the_extra(nodes, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MissingExtraError, match="'vlm' extra"):
        nodes.prepare(DETECT)


def test_validating_imports_nothing_heavy():
    code = (
        "import sys; from agentcanvas_flows.nodesets.model import perception as p;"
        "[t.check_config({}) for n in p.__all__ for t in getattr(p, n)().get_tools()];"
        "print({'torch', 'transformers', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


CAMERA = """
    import numpy as np
    from agentcanvas_flows.nodes import Env, Episode, PortDef

    class Camera(Env):
        name = "camera"
        observation_ports = [PortDef("rgb", "IMAGE")]

        def episodes(self, split):
            return [Episode(str(number)) for number in range(4)]

        def begin(self, episode, seed):
            self.random, self.steps = np.random.default_rng(seed), 0

        def observe(self):
            return {"rgb": self.random.integers(0, 256, (48, 80, 3), dtype=np.uint8)}

        def step(self, action):
            self.steps += 1
            return 0.0, self.steps == 3, False, {}

        def score(self):
            return {"success": 1}
"""
SEEKER = """
    import agentcanvas_flows as acf

    @acf.uses("find", "perception__detect", threshold=0)
    def act(obs):
        return len(acf.call("find", image=obs["rgb"], labels=["couch", "tv"])["boxes"])
"""


def test_in_a_graph_the_segmenter_waits_for_the_detectors_boxes(bench, saved, tmp_path):
    @acf.node
    def frame():
        return IMAGE

    graph = acf.Graph(eval_graph=False)
    camera = graph.add("camera", frame)
    find = graph.add("find", DETECT, model=saved("owlv2").folder, labels="bed", threshold=0.3)
    cut = graph.add("cut", BOXES, model=saved("sam").folder)
    camera.out("value") >> cut.in_("image")
    camera.out("value") >> find.in_("image")
    find.out("boxes") >> cut.in_("boxes")
    result = bench.run(graph, log_level="full")
    assert (result.errors, result.warnings) == ([], [])
    _, found, masks = read_firings(tmp_path / result.run_dir / "log.jsonl")
    assert len(found.outputs["scores"]) == len(masks.outputs["scores"]) > 0
    drawn = [e["key"] for firing in (found, masks) for e in firing.inner_log if "shown" in e]
    assert drawn == ["detections", "segments"]


def test_function_agents_share_one_recorded_model_and_each_call_is_drawn(bench, saved):
    bench.write("nodesets/camera.py", CAMERA)
    agent, folder = bench.write("seeker.py", SEEKER), saved("detr").folder
    options = {"overrides": {"find.model": folder}, "log_level": "full", "model_cache": "off"}
    summary = bench.evaluate(f"{agent}:act", env="camera", worker_count=2, **options)
    assert (summary.status, summary.usage["model_calls"]) == ("completed", 12)
    [state] = bench.out.rglob("state.json")
    [record] = json.loads(state.read_text())["loaded"]["perception"]["models"]
    assert record["id"] == folder and record["revision"].startswith("sha256:")
    logs = list(bench.out.rglob("log.jsonl"))
    calls = [firing for log in logs for firing in read_firings(log) if firing.node_id == "find"]
    drawn = [e for firing in calls for e in firing.inner_log if e["key"] == "detections"]
    assert len(drawn) == 12 and all(".png" in json.dumps(entry) for entry in drawn)
