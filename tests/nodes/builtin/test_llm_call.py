import numpy as np
import pytest

from agentcanvas_flows import GraphError
from agentcanvas_flows.graph.display import base64_to_image
from tests.nodes.builtin.rig import KEY, fire

ASK = {"prompt": "Where?"}
PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
MESSAGES = {"messages": {"type": "accumulator"}}


def user(content):
    return {"role": "user", "content": content}


def test_the_echo_profile_replies_with_the_text_of_the_last_message(bench):
    heard = fire(bench, "llmCall", ASK | {"rgb": [PIXELS]}, profile="echo", system_prompt="S", n=2)
    assert heard.outputs == [{"response": "Where?", "responses": ["Where?", "Where?"]}]


def test_the_active_profile_is_called_with_its_key_and_usage_is_logged(bench, model):
    heard = fire(bench, "llmCall", ASK)
    assert heard.outputs == [{"response": "reply 1.0", "responses": ["reply 1.0"]}]
    assert (model.configs[0].model, model.configs[0].api_key) == ("fake-1", KEY)
    assert heard.logged("usage") == [
        {"model_calls": 1, "prompt_tokens": 7, "cost_usd": 0.5, "model": "fake-1-dated"}
        | {"asked_for": "fake/fake-1"}
    ]


def test_a_direct_call_names_its_own_provider_and_model(bench, model):
    fire(bench, "llmCall", ASK, profile="__direct__", provider="fake", model="other")
    assert model.configs[0].model == "other"
    assert "needs a provider and a model" in fire(bench, "llmCall", ASK, profile="__direct__").error


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        ({}, (None, None, None, 1)),
        ({"temperature": "", "max_tokens": None, "stop": ""}, (None, None, None, 1)),
        ({"temperature": 0, "max_tokens": "64", "stop": "END", "n": "3"}, (0, 64, ["END"], 3)),
        ({"temperature": "0.7", "stop": ["a", "b"]}, (0.7, None, ["a", "b"], 1)),
    ],
)
def test_sampling_settings_are_sent_only_when_set(bench, model, config, sent):
    fire(bench, "llmCall", ASK, **config)
    (request,) = model.requests
    assert (request.temperature, request.max_tokens, request.stop, request.n) == sent


def test_the_system_prompt_comes_first_untemplated_and_the_input_wins(bench, model):
    rows = ASK | {"system_prompt": ""}, ASK | {"system_prompt": "wired"}
    fire(bench, "llmCall", *rows, system_prompt="at {step}")
    assert [request.messages for request in model.requests] == [
        [{"role": "system", "content": text}, user("Where?")] for text in ("at {step}", "wired")
    ]


@pytest.mark.parametrize(("texts", "kept"), [(["", "b", "c"], ["b", "c"]), (["", "", ""], [])])
def test_empty_samples_are_left_out_and_an_empty_reply_is_counted(bench, model, texts, kept):
    model.texts = texts
    heard = fire(bench, "llmCall", ASK, n=3)
    assert heard.outputs == [{"response": kept[0] if kept else "", "responses": kept}]
    assert ({"empty_replies": 1} in heard.logged("usage")) == (not kept)


def test_a_conversation_sends_earlier_turns_without_their_images(bench, model):
    rows = [{"prompt": text, "rgb": [PIXELS]} for text in ("one", "two")]
    fire(bench, "llmCall", *rows, states=MESSAGES, mode="conversation", n=4)
    *earlier, latest = model.requests[1].messages
    assert earlier == [user("one"), {"role": "assistant", "content": "reply 1.0"}]
    assert [part["type"] for part in latest["content"]] == ["text", "image_url"]
    assert model.requests[1].n == 1


def test_an_empty_reply_stays_out_of_the_conversation(bench, model):
    model.texts = [""]
    fire(bench, "llmCall", ASK, ASK, states=MESSAGES, mode="conversation")
    assert model.requests[1].messages == [user("Where?")] * 2


@pytest.mark.parametrize(
    ("states", "mode", "said"),
    [
        (None, "conversation", "'graph_state'"),
        ({"other": {"type": "accumulator"}}, "conversation", "accumulator named 'messages'"),
        ({"messages": {"type": "lastWrite"}}, "conversation", "accumulator named 'messages'"),
        (None, "chat", "use single_turn or conversation"),
    ],
)
def test_a_mode_that_cannot_work_fails_before_any_call(bench, model, states, mode, said):
    assert said in fire(bench, "llmCall", ASK, states=states, mode=mode).error
    assert model.requests == []


def test_a_reply_written_to_state_reaches_the_next_template(bench, model):
    rows, states = [{"scene": "hall"}] * 2, {"last": {"type": "lastWrite"}}
    heard = fire(bench, "llmCall", *rows, states=states, template="{last}", write_to_state="last")
    assert heard.logged("prompt") == ["(no last)", "reply 1.0"]


def test_images_keep_their_own_labels_when_others_are_dropped(bench, model):
    images = [PIXELS, "short", PIXELS[..., 0], "Q" * 104, PIXELS]
    row = ASK | {"rgb": images, "image_labels": ["front", "x", "y", "back"]}
    heard = fire(bench, "llmCall", row, image_detail="high")
    parts = model.requests[0].messages[0]["content"]
    assert [part.get("text") for part in parts] == ["Where?", "front", None, "back", None, None]
    assert parts[4]["image_url"] == {"url": "data:image/png;base64," + "Q" * 104, "detail": "high"}
    assert (base64_to_image(parts[2]["image_url"]["url"].partition(",")[2]) == PIXELS).all()
    assert str(heard.logged("fallback")).count("dropped an item") == 2


@pytest.mark.parametrize(("mime", "magic"), [("image/png", "iVBOR"), ("image/jpeg", "/9j/")])
def test_a_lone_image_is_encoded_as_the_type_that_it_is_called(bench, model, mime, magic):
    fire(bench, "llmCall", ASK | {"rgb": PIXELS}, image_mime=mime)
    url = model.requests[0].messages[0]["content"][1]["image_url"]["url"]
    assert url.startswith(f"data:{mime};base64,{magic}")


def test_the_prompt_comes_before_the_images_however_many_samples_are_asked(bench, model):
    for n in (1, 3):
        fire(bench, "llmCall", ASK | {"rgb": [PIXELS]}, n=n)
    one, three = (request.messages for request in model.requests)
    assert one == three
    assert three[0]["content"][0] == {"type": "text", "text": "Where?"}


@pytest.mark.parametrize(
    "stated", ["json_object", '{"type": "json_object"}', {"type": "json_object"}]
)
def test_the_response_format_is_sent(bench, model, stated):
    fire(bench, "llmCall", ASK, response_format=stated)
    assert model.requests[0].response_format == {"type": "json_object"}


@pytest.mark.parametrize(
    "config",
    [{"response_format": '{"type": '}, {"response_format": 3}, {"n": 0}, {"temperature": "warm"}],
)
def test_a_bad_setting_is_refused_by_name_before_the_run(bench, config):
    with pytest.raises(GraphError, match=f"config '{next(iter(config))}'"):
        fire(bench, "llmCall", ASK, **config)


def test_a_failed_call_fails_the_node_and_is_not_repeated(bench, model):
    model.fault = ConnectionError("refused")
    error = fire(bench, "llmCall", ASK).error
    assert error == "the call to fake/fake-1 failed: ConnectionError: refused"
    assert len(model.requests) == 1


def test_fewer_samples_than_were_asked_for_fail_the_node(bench, model):
    model.texts = ["only"]
    assert "1 of the 3 replies" in fire(bench, "llmCall", ASK, n=3).error


def test_an_unknown_profile_fails_the_node_with_the_closest_name(bench, model):
    assert "Did you mean 'main'?" in fire(bench, "llmCall", ASK, profile="mian").error


@pytest.mark.parametrize("lack", ["FAKE_API_KEY", "no LLM profile is active"])
def test_no_model_gives_the_placeholder_unless_scored(bench, model, monkeypatch, lack):
    monkeypatch.delenv("FAKE_API_KEY")
    if lack != "FAKE_API_KEY":
        bench.write("profiles.json", {"profiles": {}})
    reply = "(no LLM profile active)"
    heard = fire(bench, "llmCall", ASK)
    assert heard.outputs == [{"response": reply, "responses": [reply]}]
    assert lack in str(heard.logged("fallback"))
    assert lack in fire(bench, "llmCall", ASK, scored=True).error
    assert model.requests == []
