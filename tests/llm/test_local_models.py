import asyncio

import numpy as np
import pytest

from agentcanvas_flows import errors
from agentcanvas_flows.errors import ModelCallError
from agentcanvas_flows.graph.display import image_to_base64
from agentcanvas_flows.llm.call_record import CallRecord, use_call_record
from agentcanvas_flows.llm.calls import ChatRequest, complete, user_turn
from agentcanvas_flows.llm.profiles import LLMConfig

pytestmark = pytest.mark.slow
SMALL = LLMConfig(model="HuggingFaceTB/SmolLM2-135M-Instruct", provider="transformers")


def ask(prompt, images=(), config=SMALL, **request):
    return asyncio.run(complete(config, ChatRequest([user_turn(prompt, images)], **request)))


def test_a_real_model_answers_and_samples_by_the_seed():
    reply = ask("What is the capital of France?", max_tokens=12, stop=["."])
    assert reply.texts[0].endswith("Paris") and len(reply.model.partition("@")[2]) == 40
    samples = []
    for seed in (1, 1, 2):
        use_call_record(CallRecord(episode_seed=seed))
        samples.append(ask("Say anything.", max_tokens=5, temperature=3).texts)
    assert samples[0] == samples[1] != samples[2]


def test_what_the_model_cannot_read_fails_the_call():
    with pytest.raises(ModelCallError, match="only text"):
        ask("What is this?", ["aW1hZ2U="])
    with pytest.raises(ModelCallError, match="exceed its context"):
        ask("word " * 9000)
    with pytest.raises(ModelCallError, match="cannot call tools"):
        ask("Go.", tools=[{"type": "function", "function": {"name": "look"}}])


@pytest.mark.soak
def test_a_real_vision_model_sees_the_image():
    seeing = LLMConfig(model="HuggingFaceTB/SmolVLM-256M-Instruct", provider="transformers")
    for name, colour in {"Red.": (220, 20, 20), "Green.": (20, 160, 20)}.items():
        picture = np.full((128, 128, 3), 255, np.uint8)
        picture[32:96, 32:96] = colour
        reply = ask("What color is the square?", [image_to_base64(picture)], seeing, max_tokens=8)
        assert reply.texts == [name]


def test_a_package_that_a_model_lacks_is_named_with_its_command(monkeypatch):
    monkeypatch.setattr(errors.importlib.util, "find_spec", lambda name: None)
    failure = ValueError("Unrecognized processor")
    assert errors.missing_package(failure) is None
    failure.__cause__ = ImportError("Qwen2VLVideoProcessor requires the Torchvision library")
    assert errors.missing_package(failure).endswith("Run: pip install torchvision")


def test_a_text_to_text_model_replies_without_a_chat_template():
    flan = LLMConfig(model="google/flan-t5-small", provider="transformers")
    reply = ask("Translate to German: The house is small.", config=flan, max_tokens=12)
    assert "Haus" in reply.texts[0] and not reply.cut
