import asyncio
import json
import socket

import numpy as np
import pytest
from any_llm import AnyLLM

from agentcanvas_flows.errors import InputError, ModelCallError
from agentcanvas_flows.graph.display import image_to_base64
from agentcanvas_flows.llm import pacing, providers, spending
from agentcanvas_flows.llm.cache import ModelCache
from agentcanvas_flows.llm.call_record import CallRecord, current_call_record, use_call_record
from agentcanvas_flows.llm.calls import ChatRequest, complete, llm_complete, user_turn
from agentcanvas_flows.llm.profiles import LLMConfig, key_variables
from tests.llm.model_server import KEY, answer, completion, says

PICTURE = image_to_base64(np.zeros((4, 4, 3), np.uint8))
PROVIDERS = ["openai", "ollama", "anthropic", "gemini"]


def config(server, provider, key=KEY, **options):
    return LLMConfig(key, server.url, "m", provider=provider, options=options)


def ask(config, **request):
    return asyncio.run(complete(config, ChatRequest([user_turn("hi", [PICTURE])], **request)))


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_provider_gets_the_image_and_gives_samples_tokens_and_cost(server, provider):
    prices = {"input_usd_per_million": 1e6, "output_usd_per_million": 2e6}
    reply = ask(config(server, provider, **prices), n=2, max_tokens=55, stop=["END"])
    assert (reply.texts, reply.model) == (
        ["hello"] * 2,
        "m" if provider == "gemini" else "served-1",
    )
    assert reply.usage == {"prompt_tokens": 14, "completion_tokens": 6, "cost_usd": 26}
    sent = json.dumps(server.requests[0][2])
    assert PICTURE[:24] in sent and "55" in sent and "END" in sent


@pytest.mark.parametrize("provider", PROVIDERS[1:])
def test_passing_faults_are_retried_no_sooner_than_the_server_asks(server, provider):
    server.faults = [429, 500, "drop"]
    reply = ask(config(server, provider))
    assert (reply.texts, reply.usage["retries"], len(server.requests)) == (["hello"], 3, 4)
    assert server.requests[1][0] - server.requests[0][0] >= 1


@pytest.mark.parametrize("provider", PROVIDERS[1:])
def test_a_bad_key_fails_at_once_and_is_not_quoted(server, provider):
    with pytest.raises(ModelCallError, match="401") as failure:
        ask(config(server, provider, key="sk-wrong"))
    assert len(server.requests) == 1 and "sk-wrong" not in str(failure.value)


def test_retries_and_waiting_have_limits(server):
    server.faults = [503] * 9
    with pytest.raises(ModelCallError, match=r"503.*attempts: 3"):
        ask(config(server, "openai", retries=2))
    server.delay_s = 1
    with pytest.raises(ModelCallError, match=r"no reply in 0\.2 s"):
        ask(config(server, "openai", retries=0, timeout_s=0.2))


def test_no_more_requests_are_under_way_than_the_cap(server):
    server.delay_s, capped = 0.2, config(server, "custom", max_concurrent=2)

    async def many():
        await asyncio.gather(
            *(complete(capped, ChatRequest([user_turn("hi", [])])) for _ in range(6))
        )

    asyncio.run(many())
    assert (len(server.requests), server.most_busy) == (6, 2)


def test_a_misspelt_provider_is_refused_before_any_call():
    with pytest.raises(InputError, match="Did you mean 'anthropic'"):
        providers.prepare(LLMConfig(model="m", provider="antropic"))


def logged(key):
    return [entry["value"] for entry in current_call_record().entries if entry["key"] == key]


def in_turn(server, *replies):
    left = list(replies)
    server.script = lambda body: left.pop(0) if left else None


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "maybe 1"}]}


@pytest.mark.parametrize(
    "reply",
    [
        completion("<think>maybe 1</think>\n\n2"),
        completion("maybe 1\n</think>\n2"),
        completion("[THINK]maybe 1[/THINK]2"),
        completion("2", reasoning_content="maybe 1"),
        completion("2", reasoning="maybe 1"),
        completion([THOUGHT, {"type": "text", "text": "2"}]),
    ],
)
def test_reasoning_goes_to_the_log_and_not_to_the_node(server, reply):
    in_turn(server, reply)
    assert (ask(config(server, "vllm")).texts, logged("reasoning")) == (["2"], ["maybe 1"])


@pytest.mark.parametrize("text", ['{"tag": "</think>"}', "Write <think> first.", " 2 "])
def test_an_answer_without_reasoning_is_untouched(server, text):
    server.text = text
    assert ask(config(server, "vllm")).texts == [text]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (completion("<think>STOP? No, wait", "length"), "max_tokens"),
        (completion(None, "length"), "max_tokens"),
        (completion("", "length", reasoning_content="so"), "max_tokens"),
        (completion("<think>so</think>"), "only reasoning"),
        (completion(None, refusal="I cannot help"), "refused: I cannot help"),
        (completion("", "content_filter"), "content filter"),
    ],
)
def test_a_reply_without_an_answer_fails_and_is_still_paid_for(server, reply, said):
    in_turn(server, reply)
    with pytest.raises(ModelCallError, match=said):
        ask(config(server, "vllm"))
    assert (len(server.requests), logged("usage")[0]["prompt_tokens"]) == (1, 7)


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
def test_an_aborted_reply_is_asked_for_again_and_then_fails(server, reason):
    in_turn(server, *[completion("ST", reason)] * 3)
    with pytest.raises(ModelCallError, match=f"{reason}.*attempts: 2"):
        ask(config(server, "vllm", retries=1))
    assert ask(config(server, "vllm", retries=1)).texts == ["hello"]


def test_a_cached_reply_keeps_its_counters_and_its_reasoning(server, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "all")
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))
    in_turn(server, completion("<think>hm</think>It is", "length"))
    for _ in range(2):
        use_call_record(CallRecord())
        assert ask(config(server, "vllm"), temperature=0).texts == ["It is"]
        assert (logged("usage")[0]["cut_replies"], logged("reasoning")) == (1, ["hm"])
    assert len(server.requests) == 1 and "prompt_tokens" not in logged("usage")[0]


def test_a_parameter_that_the_server_names_is_dropped_once_and_announced(server):
    def refuse(body):
        for name in {"temperature", "stop"} & body.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}

    server.script, server.text = refuse, "left END right"
    for _ in range(2):
        reply = ask(config(server, "openai"), temperature=0, stop=[" END"])
        assert reply.texts == ["left"]
        assert reply.usage["dropped_temperature"] == reply.usage["dropped_stop"] == 1
    assert len(server.requests) == 4 and "'temperature'" in logged("model_doubt")[0]


def test_a_parameter_with_a_bad_value_is_not_dropped(server):
    in_turn(server, (400, {"error": {"message": "temperature must be between 0 and 2"}}))
    with pytest.raises(ModelCallError, match="between 0 and 2"):
        ask(config(server, "openai"), temperature=9)


def test_a_profile_adds_and_omits_parameters_and_the_seed_follows_the_episode(server):
    use_call_record(CallRecord(episode_seed=41))
    options = {"reasoning_effort": "low", "params": {"top_k": 5}, "omit": ["temperature"]}
    for _ in range(2):
        ask(config(server, "vllm", **options), temperature=0.5)
    first, second = (body for _, _, body in server.requests)
    assert (first["reasoning_effort"], first["top_k"], "temperature" in first) == ("low", 5, False)
    assert (first["seed"], second["seed"]) == (41, 42)


def test_gemini_s_delay_is_read_from_the_body(server):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "900s"}]
    in_turn(server, (429, {"error": {"code": 429, "message": "quota", "details": details}}))
    with pytest.raises(ModelCallError, match="attempts: 1"):
        ask(config(server, "gemini"))


def test_a_lack_of_credit_is_final(server):
    in_turn(server, (429, {"error": {"message": "Check your plan", "code": "insufficient_quota"}}))
    for _ in range(2):
        with pytest.raises(ModelCallError, match="Check your plan"):
            ask(config(server, "openai"))
    assert len(server.requests) == 1


def test_anthropic_takes_a_large_max_tokens(server):
    assert ask(config(server, "anthropic"), max_tokens=64_000).texts == ["hello"]


def test_a_prompt_that_ollama_cut_fails(server):
    in_turn(server, completion("2", prompt_tokens=2048))
    with pytest.raises(ModelCallError, match="OLLAMA_CONTEXT_LENGTH"):
        asyncio.run(llm_complete(config(server, "ollama"), "word " * 5000))
    assert asyncio.run(llm_complete(config(server, "ollama"), "a plain string")) == "hello"
    assert server.requests[1][2]["messages"] == [{"role": "user", "content": "a plain string"}]


def test_a_known_model_has_the_table_s_price_unless_the_profile_has_its_own(server):
    known = LLMConfig(KEY, server.url, "gpt-4o", provider="openai")
    assert ask(known).usage["cost_usd"] == pytest.approx((7 * 2.5 + 3 * 10) / 1e6)
    known.options = {"input_usd_per_million": 1e6, "output_usd_per_million": 0}
    assert ask(known).usage["cost_usd"] == 7
    assert ask(config(server, "openai")).usage["unpriced_calls"] == 1


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Clouds' libraries look for credentials on the network, unless they are told where to."""
    tried = []

    def refuse(*arguments, **options):
        tried.append(arguments)
        raise OSError("this test has no network")

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield
    assert not tried


def test_every_provider_loads_or_says_what_it_lacks(offline):
    lacking = {}
    for name in AnyLLM.get_supported_providers():
        try:
            providers.prepare(LLMConfig(KEY, "http://127.0.0.1:9/v1", "m", provider=name))
        except InputError as error:
            lacking[name] = str(error)
    assert not {"openai", "anthropic", "gemini", "azureopenai", "deepseek"} & lacking.keys()
    for name, said in lacking.items():
        causes = (f'pip install "any-llm-sdk[{name}]"', "no chat models", "GOOGLE_", "redentials")
        assert any(cause in said for cause in causes), said


def test_a_key_has_the_name_that_the_library_gives_it():
    assert key_variables({"provider": "azureopenai"})[0] == "AZURE_OPENAI_API_KEY"


def gemini_reply(reason, text="ST"):
    body = answer("generateContent", text)
    body["candidates"][0]["finishReason"] = reason
    if text is None:
        del body["candidates"][0]["content"]
    return 200, body


@pytest.mark.filterwarnings("ignore:.*not a valid FinishReason")
@pytest.mark.parametrize("text", ["ST", None])
def test_only_gemini_s_stop_is_a_whole_reply(server, text):
    from google.genai.types import FinishReason

    reasons = {reason.value for reason in FinishReason} - {"STOP", "MAX_TOKENS", "CONTINUATION"}

    async def ask_each():
        for reason in [*sorted(reasons), "ADDED_LATER", None]:
            use_call_record(CallRecord())
            in_turn(server, gemini_reply(reason, text))
            said = f"refused|{(reason or 'unspecified').lower()}"
            with pytest.raises(ModelCallError, match=said):
                await llm_complete(config(server, "gemini", retries=0), "hi")
            assert logged("usage")[0]["prompt_tokens"] == 7

    asyncio.run(ask_each())


def test_gemini_is_asked_again_after_a_broken_reply_but_not_after_a_cut_one(server):
    in_turn(server, gemini_reply("OTHER"), gemini_reply("CONTINUATION"))
    reply = ask(config(server, "gemini"))
    assert (reply.texts, reply.usage["retries"], reply.usage["cut_replies"]) == (["ST"], 1, 1)


def test_an_abnormal_end_is_seen_in_the_other_styles_too(server):
    routed = completion("ST")
    routed[1]["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL"
    paused = 200, answer("/messages", "ST") | {"stop_reason": "pause_turn"}
    for provider, reply in (
        ("vllm", routed),
        ("openai", completion("ST", "OTHER")),
        ("anthropic", paused),
    ):
        in_turn(server, reply)
        with pytest.raises(ModelCallError, match="broke off"):
            ask(config(server, provider, retries=0))


@pytest.fixture
def seeded(server, monkeypatch, tmp_path):
    """Gives the cached or fresh reply, for each seed, of a server that answers with its seed."""
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "all")
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path))

    def script(body):
        if server.refuses and "temperature" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'temperature'"}}
        return completion(str(body["seed"]))

    def reply(seed, options):
        use_call_record(CallRecord(episode_seed=seed))
        return asyncio.run(llm_complete(config(server, "vllm", **options), "hi", temperature=0))

    server.script, server.refuses = script, False
    return lambda seeds, **options: "".join(reply(seed, options) for seed in seeds)


@pytest.mark.parametrize(
    "options", [{}, {"omit": ["temperature"]}, {"params": {"extra_body": {"temperature": 1}}}]
)
def test_a_reply_that_was_sampled_unasked_is_cached_for_its_own_seed(
    server, seeded, monkeypatch, options
):
    server.refuses = not options
    assert seeded([1, 2], **options) == "12"
    sent = len(server.requests)
    monkeypatch.setenv("AGENTCANVAS_MODEL_CACHE", "replay")
    assert (seeded([2, 1], **options), len(server.requests)) == ("21", sent)
    with pytest.raises(ModelCallError, match="not in the cache"):
        seeded([3], **options)


@pytest.mark.parametrize(("usage", "replies"), [({}, "oldold"), ({"dropped_temperature": 1}, "12")])
def test_an_entry_of_an_earlier_release_is_used_unless_it_was_sampled(
    server, seeded, usage, replies
):
    server.refuses = bool(usage)
    call = {"messages": [{"role": "user", "content": "hi"}], "temperature": 0, "n": 1}
    call |= dict.fromkeys(("max_tokens", "stop", "response_format", "seed"))
    kept = {"texts": ["old"], "model": "m", "usage": usage}
    ModelCache(["vllm", "", server.url, "m", None]).put(call, kept)
    assert seeded([1, 2]) == replies


def test_machines_that_share_a_home_each_have_their_own_slots(server, monkeypatch):
    capped = config(server, "vllm", max_concurrent=1)

    async def from_two_machines():
        async with pacing._slot(capped):
            monkeypatch.setattr(socket, "gethostname", lambda: "another-machine")
            return await asyncio.wait_for(llm_complete(capped, "hi"), 60)

    assert asyncio.run(from_two_machines()) == "hello"


@pytest.mark.parametrize(
    ("asked", "served", "factor"),
    [("priority", None, 2), (None, "priority", 2), ("priority", "default", 1), ("flex", None, 0.5)],
)
def test_a_call_is_priced_in_the_tier_that_served_it(server, asked, served, factor):
    in_turn(server, (200, answer("", "hi") | {"service_tier": served}))
    options = {"params": {"service_tier": asked}}
    reply = ask(LLMConfig(KEY, server.url, "gpt-5", provider="openai", options=options))
    assert reply.usage["cost_usd"] == pytest.approx(factor * (7 * 1.25 + 3 * 10) / 1e6)


def test_what_cannot_be_priced_or_counted_does_not_slip_under_a_cap(server, monkeypatch):
    monkeypatch.setattr(spending, "_current", spending.Spending(spending.Caps(max_cost=1)))
    in_turn(server, (200, answer("", "hi") | {"service_tier": "gold"}))
    with pytest.raises(ModelCallError, match="price in the service tier 'gold'"):
        ask(LLMConfig(KEY, server.url, "gpt-5", provider="openai"))
    in_turn(server, (200, answer("generateContent", "hi") | {"usageMetadata": None}))
    with pytest.raises(ModelCallError, match="counts no tokens"):
        ask(LLMConfig(KEY, server.url, "gemini-2.5-flash", provider="gemini"))


@pytest.mark.parametrize("own", [{}, {"input_usd_per_million": 3, "output_usd_per_million": 15}])
def test_cache_writes_cost_more_than_other_input(server, own):
    body = answer("/messages", "hi")
    lifetimes = {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 400}
    body["usage"] |= {"cache_creation_input_tokens": 1000, "cache_creation": lifetimes}
    in_turn(server, (200, body))
    reply = ask(LLMConfig(KEY, server.url, "claude-sonnet-4-5", provider="anthropic", options=own))
    assert reply.usage["cost_usd"] == pytest.approx((7 * 3 + 600 * 3.75 + 400 * 6 + 3 * 15) / 1e6)


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openrouter", {"error": {"code": 502, "message": "Provider returned error"}}),
        ("openrouter", {"id": "1", "choices": [], "error": {"code": 429, "message": "Busy"}}),
        ("custom", {"error": "Provider returned error"}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
        ("gemini", {"usageMetadata": {"promptTokenCount": 5, "totalTokenCount": 5}}),
        ("gemini", {"candidates": []}),
    ],
)
def test_a_200_without_a_reply_is_retried_and_paid_for(server, provider, body):
    says(server, (200, body), "hello")
    reply = ask(config(server, provider, input_usd_per_million=1, output_usd_per_million=1))
    assert (reply.texts, reply.usage["retries"]) == (["hello"], 1)
    assert reply.usage["prompt_tokens"] == (12 if "usageMetadata" in body else 7)
    assert "unpriced_calls" not in reply.usage
    says(server, (200, body))
    with pytest.raises(ModelCallError, match=r"(returned error|Busy|no candidates).*attempts: 2"):
        ask(config(server, provider, retries=1))


@pytest.mark.parametrize(
    ("provider", "status", "error"),
    [
        ("anthropic", 400, {"message": "You have reached your specified API usage limits."}),
        (
            "anthropic",
            400,
            {"message": "You have reached your specified workspace API usage limits."},
        ),
        ("openrouter", 200, {"code": 402, "message": "Insufficient credits"}),
    ],
)
def test_a_used_up_limit_is_a_denial(server, provider, status, error):
    says(server, (status, {"type": "error", "error": {"type": "invalid_request_error", **error}}))
    with pytest.raises(ModelCallError, match=error["message"]):
        ask(config(server, provider))
    assert len(server.requests) == 1
    assert current_call_record().entries == [{"key": "usage", "value": {"denied_calls": 1}}]
