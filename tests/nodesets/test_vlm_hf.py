"""The node on the real default model, against plain transformers calls."""

import asyncio
import logging
import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import OUTPUTS_KEY, SAMPLES_KEY, InputError
from agentcanvas_flows.nodesets.model.vlm_hf import VlmHfNodeSet

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

NODE = "vlm_hf__score_tokens"
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOUR = "What color is the circle? Answer with one word."
LETTERS = (
    "What color is the circle?\nA. blue\nB. red\nC. green\nD. black\n"
    "Answer with the option's letter from the given choices directly."
)


def disc(colour):
    y, x = np.mgrid[:240, :320]
    image = np.full((240, 320, 3), 255, np.uint8)
    image[np.hypot(y - 120, x - 160) < 90] = colour
    return image


RED, BLUE = disc((220, 20, 20)), disc((20, 20, 220))


@pytest.fixture(scope="module")
def nodeset():
    nodeset = VlmHfNodeSet()
    asyncio.run(nodeset.prepare([(NODE, {})]))
    yield nodeset
    asyncio.run(nodeset.shutdown())


@pytest.fixture(scope="module")
def network(nodeset):
    [scorer] = nodeset._scorers.values()
    return scorer.model.network


@pytest.fixture
def vision_passes(network):
    sizes = []
    hook = network.model.connector.register_forward_hook(lambda m, i, out: sizes.append(len(out)))
    yield sizes
    hook.remove()


def fire(nodeset, inputs, ctx=None, **config):
    node, _ = nodeset.get_tools()
    node.config = {"image_side": 128, **config}
    outputs = asyncio.run(node.forward(inputs, ctx or SimpleNamespace(warned=None)))
    return outputs, {entry["key"]: entry["value"] for entry in node.log()}


def ask(image, prompt, tokens):
    return {"image": image, "prompt": prompt, "tokens": tokens}


def plain_pass(network, image, prompt, reply, side):
    """Token ids and next-token probabilities from a fresh processor and one uncached pass."""
    processor = transformers.AutoProcessor.from_pretrained(
        MODEL, local_files_only=True, image_seq_len=(side // 64) ** 2
    )
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    inputs = processor(
        text=[processor.apply_chat_template([turn], add_generation_prompt=True) + reply],
        images=[[Image.fromarray(image)]],
        do_image_splitting=False,
        max_image_size={"longest_edge": side},
        return_tensors="pt",
    )
    with torch.inference_mode():
        return processor.tokenizer, network(**inputs).logits[0].double().softmax(-1)


def test_an_empty_config_scores_letters_as_a_plain_call_does(nodeset, network):
    outputs, log = fire(nodeset, ask(RED, LETTERS, list("ABCD")), image_side=None)

    tokenizer, probs = plain_pass(network, RED, LETTERS, " Answer:", 512)
    mass = np.array(
        [sum(probs[-1, tokenizer.encode(s)].item() for s in (c, " " + c)) for c in "ABCD"]
    )
    assert outputs == {"probs": pytest.approx(mass / mass.sum(), abs=1e-4)}
    assert log["candidate_share"] == pytest.approx(mass.sum(), abs=1e-4)
    assert log["candidate_share"] > 0.9
    assert log["reply_prefix"] == " Answer:"
    assert log["usage"] == {"model_calls": 1, "prompt_tokens": len(probs)}


def test_a_candidate_of_several_tokens_scores_as_plain_calls_do(nodeset, network):
    prompt, candidates = "Name a number above 100.", ["120", "101"]
    outputs, log = fire(nodeset, ask(RED, prompt, candidates))

    def likelihood(reply):
        tokenizer, probs = plain_pass(network, RED, prompt, reply, 128)
        ids = tokenizer.encode(reply)
        assert len(ids) > 2
        return np.prod([probs[i - len(ids) - 1, token].item() for i, token in enumerate(ids)])

    mass = np.array([likelihood(text) + likelihood(" " + text) for text in candidates])
    assert outputs["probs"] == pytest.approx(mass / mass.sum(), abs=1e-4)
    assert log["candidate_share"] == pytest.approx(mass.sum(), rel=1e-3)


def test_a_batch_sees_colours_in_one_vision_pass_that_later_prompts_reuse(nodeset, vision_passes):
    options = ["light green", "red", "blue"]
    samples = [ask(RED, COLOUR, options), ask(None, "", []), ask(BLUE, COLOUR, options)]
    samples.append(ask(RED.copy(), "Is there a circle? Answer with Yes or No.", ["Yes", "No"]))
    outputs, log = fire(nodeset, {SAMPLES_KEY: samples}, image_side=256)
    red, empty, blue, yes_no = outputs[OUTPUTS_KEY]
    alone, alone_log = fire(nodeset, samples[2], image_side=256)

    assert vision_passes == [2]
    assert red["probs"][1] > 0.8 and blue["probs"][2] > 0.8 and yes_no["probs"][0] > 0.5
    assert (empty, log) == ({"probs": [], "_log": []}, {})
    assert alone["probs"] == blue["probs"]
    assert alone_log == {entry["key"]: entry["value"] for entry in blue["_log"]}
    assert alone_log["candidate_share"] > 0.5 and alone_log["reply_prefix"] == ""


def test_a_tiny_share_warns_once_an_episode(nodeset, caplog):
    first, second = SimpleNamespace(warned=None), SimpleNamespace(warned=None)
    with caplog.at_level(logging.WARNING):
        for ctx, letters in ((first, "ABCD"), (first, "AB"), (second, "ABCD")):
            fire(nodeset, ask(RED, LETTERS, list(letters)), ctx, reply_prefix=" The circle is")
    assert len(caplog.records) == 2 and len(set(caplog.messages)) == 1
    assert "hold under 1%" in caplog.messages[0]


@pytest.mark.parametrize("side", [200, 1024])
def test_prepare_refuses_a_side_that_the_model_cannot_take(nodeset, side):
    with pytest.raises(InputError, match="multiple of 64, up to 512"):
        asyncio.run(nodeset.prepare([(NODE, {"image_side": side})]))


def test_a_folder_without_its_vocabulary_is_refused(nodeset, tmp_path):
    config = transformers.utils.cached_file(MODEL, "config.json", local_files_only=True)
    skip = shutil.ignore_patterns("tokenizer.json", "vocab.json", "merges.txt", "*.safetensors")
    folder = shutil.copytree(Path(config).parent, tmp_path / "model", ignore=skip)
    with pytest.raises(InputError, match="no vocabulary"):
        asyncio.run(nodeset.prepare([(NODE, {"model": str(folder)})]))


def test_a_cached_model_loads_once_in_silence_without_the_network(nodeset, monkeypatch, capfd):
    lookups = []

    def refuse(*args, **kwargs):
        lookups.append(args)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    fresh = VlmHfNodeSet()
    configs = [{}, {"model": MODEL, "revision": "main", "dtype": "float32", "device": "cpu"}]
    [model] = asyncio.run(fresh.prepare([(NODE, {**c, "device": "cpu"}) for c in configs]))[
        "models"
    ]
    assert model["id"] == MODEL and re.fullmatch("[0-9a-f]{40}", model["revision"])
    assert len(fresh._scorers) == 1
    assert not lookups
    assert capfd.readouterr() == ("", "")
