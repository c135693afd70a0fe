"""Other architectures, overlapping candidates and refusals, on tiny models with random weights."""

import asyncio
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import (
    OUTPUTS_KEY,
    SAMPLES_KEY,
    AgentCanvasError,
    InputError,
    MissingExtraError,
    ModelCache,
)
from agentcanvas_flows.nodesets.model.vlm_hf import VlmHfNodeSet, _recall
from agentcanvas_flows.nodesets.model.vlm_hf._candidates import spellings

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

NODE = "vlm_hf__score_tokens"
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 24, 32, 3), dtype=np.uint8)
TEMPLATE = "<s>USER: <image>\n{{ messages[0]['content'][1]['text'] }} ASSISTANT: "
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}


def save_llava(folder, **text_config):
    """A LLaVA whose tokens are bytes."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", extra_special_tokens={"image_token": "<image>"}
    )
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    sizes = {**SIZES, "num_attention_heads": 2, "initializer_range": 0.2}
    config = transformers.LlavaConfig(
        vision_config={**sizes, "image_size": 16, "patch_size": 8},
        text_config={
            **sizes,
            "num_key_value_heads": 2,
            "vocab_size": len(tokenizer),
            "max_position_embeddings": 256,
            **text_config,
        },
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return save_llava(tmp_path_factory.mktemp("llava"), model_type="llama")


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    return save_llava(tmp_path_factory.mktemp("windowed"), model_type="mistral", sliding_window=24)


@pytest.fixture(scope="module")
def nodeset():
    return VlmHfNodeSet()


def fire(nodeset, folder, config=(), **inputs):
    node, _ = nodeset.get_tools()
    node.config = {"model": str(folder), "device": "cpu", **dict(config)}
    inputs = {"image": IMAGES[0], "prompt": "Which?", "tokens": ["1", "2"], **inputs}
    outputs = asyncio.run(node.forward(inputs, SimpleNamespace(warned=None)))
    return {**outputs, **{entry["key"]: entry["value"] for entry in node.log()}}


def prepare(folder, **config):
    return asyncio.run(VlmHfNodeSet().prepare([(NODE, {"model": str(folder), **config})]))


def plain_likelihoods(folder, groups, prefix=""):
    """The summed likelihood of each group of texts, from one whole pass a text."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)

    def likelihood(reply):
        text = f"<s>USER: <image>\nWhich? ASSISTANT:{prefix}{reply}"
        inputs = processor(text=text, images=Image.fromarray(IMAGES[0]), return_tensors="pt")
        with torch.inference_mode():
            probs = network(**inputs).logits[0].double().softmax(-1)
        ids = inputs["input_ids"][0]
        return np.prod([probs[i - 1, ids[i]].item() for i in range(-len(reply), 0)])

    return np.array([sum(likelihood(t) + likelihood(" " + t) for t in g) for g in groups])


@pytest.mark.parametrize("architecture", ["llava", "windowed"])
@pytest.mark.parametrize("prefix", ["", "It is "])
def test_both_backends_equal_plain_calls(nodeset, request, architecture, prefix):
    folder = request.getfixturevalue(architecture)
    config = {"reply_prefix": prefix, "temperature": "2"}
    found = fire(nodeset, folder, config, tokens=["red", " Tan", "7"])

    groups = [["red", "Red"], ["Tan", "tan"], ["7"]]
    mass = plain_likelihoods(folder, groups, (" " + prefix).rstrip())
    assert found["probs"] == pytest.approx(mass**0.5 / (mass**0.5).sum(), rel=1e-4)
    assert found["candidate_share"] == pytest.approx(mass.sum(), rel=1e-4)


def test_a_reply_counts_only_for_the_longest_candidate_that_it_starts_with(nodeset, llava):
    found = fire(nodeset, llava, tokens=["1", "10", "100"])
    one, ten, hundred = plain_likelihoods(llava, [["1"], ["10"], ["100"]])
    expected = np.array([one - ten, ten - hundred, hundred]) / one
    assert found["probs"] == pytest.approx(expected, rel=1e-4)
    assert found["candidate_share"] == pytest.approx(one, rel=1e-4)


def test_a_cached_score_is_exact_and_counted_as_a_hit(nodeset, llava, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "local")
    first, again = fire(nodeset, llava), fire(nodeset, llava)
    assert first["usage"]["model_calls"] == 1 and again == first | {"usage": {"cache_hits": 1}}
    others = ({"image": IMAGES[1]}, {"prompt": "What?"}, {"config": {"reply_prefix": "So"}})
    assert all("model_calls" in fire(nodeset, llava, **other)["usage"] for other in others)


@pytest.mark.parametrize("architecture", ["llava", "windowed"])
def test_options_that_bfloat16_would_tie_keep_their_order(request, tmp_path, architecture):
    folder = shutil.copytree(request.getfixturevalue(architecture), tmp_path / "close")
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype="bfloat16")
    one, two = transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["1", "2"])
    with torch.no_grad():
        # They differ by far less than a step of bfloat16.
        weight = network.get_output_embeddings().weight
        weight[two] = weight[one]
        weight[one, 0], weight[two, 0] = 0, 1e-4
    network.save_pretrained(folder)
    nodeset = VlmHfNodeSet()
    exact, half = (fire(nodeset, folder, {"dtype": d})["probs"] for d in ("float32", "bfloat16"))
    assert exact[0] != exact[1]
    assert half[0] - half[1] == pytest.approx(exact[0] - exact[1], rel=0.3)


@pytest.mark.parametrize(
    ("dtype", "usage"), [("float32", "cache_hits"), ("bfloat16", "model_calls")]
)
def test_of_release_0_2_s_scores_only_those_in_float32_are_reused(
    nodeset, llava, tmp_path, monkeypatch, dtype, usage
):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "local")
    model = {"name": str(llava), "revision": prepare(llava)["models"][0]["revision"]}
    method = "0421965bd77cf8c42e96f8c1db1c8d49592d407121edcf1b3d30a25dfab88dc0"
    then = [model | {"device": "cpu", "dtype": dtype}, None, [method, transformers.__version__]]
    with monkeypatch.context() as earlier:
        earlier.setattr(_recall, "ModelCache", lambda identity: ModelCache(then))
        fire(nodeset, llava, {"dtype": dtype})
    assert usage in fire(nodeset, llava, {"dtype": dtype})["usage"]


def test_a_repeated_candidate_keeps_its_rank_and_counts_once_in_the_share(nodeset, llava):
    once, twice = (fire(nodeset, llava, tokens=t) for t in (["1", "2"], ["1", "2", "1"]))
    first, other, again = twice["probs"]
    assert first == again
    assert first / other == pytest.approx(once["probs"][0] / once["probs"][1])
    assert twice["candidate_share"] == pytest.approx(once["candidate_share"])


def test_spellings_leave_out_other_candidates_and_other_cases_of_a_letter():
    assert spellings("A", ["A", "B"]) == [" A", "A"]
    assert spellings("polish", ["polish", "Polish"]) == [" polish", "polish"]
    assert {" Dark red", " Dark Red"} < set(spellings("dark red", ["dark red"]))


@pytest.mark.parametrize("architecture", ["llava", "windowed"])
def test_auto_takes_the_prefix_that_gives_letters_the_larger_share(nodeset, request, architecture):
    folder = request.getfixturevalue(architecture)
    chosen = set()
    for letter in "ABCDEFGHIJKL":
        auto, *fixed = (
            fire(nodeset, folder, {"reply_prefix": prefix}, tokens=[letter])
            for prefix in ("auto", "", "Answer:")
        )
        best = max(fixed, key=lambda found: found["candidate_share"])
        assert auto["reply_prefix"] == best["reply_prefix"]
        assert auto["candidate_share"] == pytest.approx(best["candidate_share"], rel=1e-4)
        chosen.add(auto["reply_prefix"])
    assert chosen == {"", "Answer:"}


def test_a_batch_larger_than_the_frame_cache_equals_single_calls(llava):
    together, apart = VlmHfNodeSet(), VlmHfNodeSet()
    samples = [{"image": image, "prompt": "Which?", "tokens": ["1", "2"]} for image in IMAGES]
    batch = fire(together, llava, **{SAMPLES_KEY: samples})[OUTPUTS_KEY]
    singles = [fire(apart, llava, image=image)["probs"] for image in IMAGES]
    np.testing.assert_allclose([outputs["probs"] for outputs in batch], singles, atol=1e-5)
    assert len({tuple(probs) for probs in singles}) == len(IMAGES)
    [scorer] = together._scorers.values()
    assert 0 < len(scorer.model._recent) < len(IMAGES)


def test_the_side_is_part_of_a_frames_identity(nodeset, llava):
    whole, small = (fire(nodeset, llava, {"image_side": side})["probs"] for side in (None, 16))
    assert whole != small
    assert small == fire(VlmHfNodeSet(), llava, {"image_side": 16})["probs"]


def test_no_tokens_need_no_model(nodeset, tmp_path):
    assert fire(nodeset, tmp_path / "absent", image=None, tokens=[]) == {"probs": []}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"tokens": "AB"}, "must be a list"),
        ({"tokens": None}, "must be a list"),
        ({"tokens": ["A", " "]}, "' ' at 1"),
        ({"tokens": ["A"] * 257}, "the most is 256"),
        ({"tokens": ["<s>"]}, "control token"),
        ({"prompt": "What is <image>?"}, "control token"),
        ({"prompt": None}, "must be text"),
        ({"prompt": "long " * 100}, "at most 256"),
        ({"image": None}, "uint8 array"),
        ({"image": IMAGES[0] / 255}, "float64 array"),
    ],
)
def test_bad_inputs_are_named(nodeset, llava, inputs, message):
    with pytest.raises(InputError, match=message):
        fire(nodeset, llava, **inputs)


@pytest.mark.parametrize(
    "config", [{"device": "gpu"}, {"model": " "}, {"dtype": "int8"}, {"temperature": 0}]
)
def test_validation_names_a_bad_setting(nodeset, config):
    [fault] = nodeset.get_tools()[0].check_config(config)
    assert f"'{next(iter(config))}'" in fault


def edited_copy(source, target, edit):
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, target)
    weights = load_file(source / "model.safetensors")
    edit(weights, next(key for key in weights if "lm_head" in key))
    save_file(weights, target / "model.safetensors", metadata={"format": "pt"})
    return target


def test_a_folders_revision_follows_its_content(llava, tmp_path):
    same = shutil.copytree(llava, tmp_path / "same")
    other = edited_copy(llava, tmp_path / "other", lambda weights, key: weights[key].mul_(2))
    revision = prepare(llava)["models"][0]["revision"]
    held = {"id": str(same), "revision": revision, "device": "cpu", "dtype": "float32"}
    assert prepare(same, revision=revision, device="cpu") == {"models": [held]}
    with pytest.raises(InputError, match="holds sha256:"):
        prepare(other, revision=revision)


def test_a_likelihood_that_is_not_finite_raises(llava, tmp_path):
    broken = edited_copy(llava, tmp_path / "m", lambda weights, key: weights[key][0].fill_(np.nan))
    with pytest.raises(AgentCanvasError, match="not finite"):
        fire(VlmHfNodeSet(), broken)


def test_missing_weights_are_refused(llava, tmp_path):
    with pytest.raises(InputError, match="would be random"):
        prepare(edited_copy(llava, tmp_path / "m", dict.pop))


@pytest.mark.parametrize(
    ("file", "message"),
    [("model.safetensors", "cannot be loaded"), ("chat_template.jinja", "chat template")],
)
def test_an_emptied_file_is_refused(llava, tmp_path, file, message):
    folder = shutil.copytree(llava, tmp_path / "m")
    (folder / file).write_bytes(b"")
    with pytest.raises(InputError, match=message):
        prepare(folder)


def test_what_is_not_an_image_text_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="nobody/nothing cannot be loaded"):
        prepare("nobody/nothing")
    with pytest.raises(InputError, match="is not a folder"):
        prepare(tmp_path / "absent")
    with pytest.raises(InputError, match=r"has no config\.json"):
        prepare(tmp_path)
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'gpt2', which is not an image-text"):
        prepare(tmp_path)


def test_an_absent_gpu_is_refused(llava):
    with pytest.raises(InputError, match="CUDA devices"):
        prepare(llava, device=f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize("package", ["torch", "transformers"])
def test_a_missing_package_names_the_extra(llava, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingExtraError, match="'vlm' extra"):
        prepare(llava)


def test_discovery_imports_nothing_heavy():
    code = (
        "import sys; from agentcanvas_flows.nodesets.model.vlm_hf import VlmHfNodeSet as S;"
        "S().get_tools()[0].check_config({});"
        "print({'torch', 'transformers', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def generate(nodeset, folder, **inputs):
    _, node = nodeset.get_tools()
    node.config = {"model": str(folder), "device": "cpu", "max_tokens": 6}
    outputs = asyncio.run(node.forward({"prompt": "Which?", **inputs}, None))
    return {**outputs, **{entry["key"]: entry["value"] for entry in node.log()}}


def test_a_reply_to_several_images_is_that_of_plain_transformers(nodeset, llava, tmp_path):
    folder = shutil.copytree(llava, tmp_path / "model")
    each_part = "{% for p in messages[0]['content'] %}{{ p.text or '<image>' }}{% endfor %}"
    (folder / "chat_template.jinja").write_text(f"<s>USER: {each_part} ASSISTANT:")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    text, pictures = "<s>USER: <image><image>Which? ASSISTANT:", map(Image.fromarray, IMAGES[:2])
    inputs = processor(text=text, images=list(pictures), return_tensors="pt")
    tokens = network.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :]
    reply = generate(nodeset, folder, images=list(IMAGES[:2]))
    assert reply["text"] == processor.decode(tokens, skip_special_tokens=True).strip()
    assert reply["usage"]["completion_tokens"] == 6
    assert generate(nodeset, folder, images=list(IMAGES[2:4]))["text"] != reply["text"]


@pytest.mark.parametrize("images", [[], None, ["frame.png"], [IMAGES[0]] * 65])
def test_a_reply_needs_images(nodeset, llava, images):
    with pytest.raises(InputError, match="Input 'images'"):
        generate(nodeset, llava, images=images)
