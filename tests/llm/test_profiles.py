import json

import pytest

from agentcanvas_flows import InputError
from agentcanvas_flows.llm.profiles import ProfileStore, config_of
from tests.nodes.builtin.rig import KEY

# Some providers' keys would pass for the name of a variable.
LOWER_CASE_KEY = "gsk_not_a_real_key_123"
PAID = {"provider": "Acme-AI", "model": "big"}


def saved(folder, data, encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    text = data if isinstance(data, str) else json.dumps(data, indent=1)
    (folder / "profiles.json").write_text(text, encoding, newline="\r\n")
    return folder


def test_without_a_file_there_is_echo_and_nothing_is_active(tmp_path):
    store = ProfileStore.read([tmp_path])
    assert (list(store.profiles), store.find("")) == (["echo"], None)
    assert store.why_unusable("echo") is None
    assert "AGENTCANVAS_LLM_PROFILE" in store.why_unusable("")


def test_the_first_workspace_wins_and_the_variable_picks_the_active_one(tmp_path, monkeypatch):
    base = saved(tmp_path / "base", {"active": "a", "profiles": {"a": PAID, "b": PAID}})
    top = saved(tmp_path / "top", {"profiles": {"a": PAID | {"model": "small"}}}, "utf-8-sig")
    assert ProfileStore.read([top, base]).find("")["model"] == "small"
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "b")
    assert ProfileStore.read([top, base]).find("")["model"] == "big"
    assert list(ProfileStore().profiles) == ["echo"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("{", "profiles.json"),
        ([], "profiles.json: expected"),
        ({"schema_version": 2, "profiles": {}}, "only schema_version 1"),
        ({"profiles": {"a": "big"}}, "'a' needs a \"provider\""),
        ({"profiles": {"a": PAID | {"provider": " "}}}, "'a' needs a \"provider\""),
        ({"profiles": {"a": {"provider": "x"}}}, "'a' needs a \"model\""),
        ({"active": "eco", "profiles": {}}, "Did you mean 'echo'"),
        ({"profiles": {"a": PAID | {"api_key": KEY}}}, "to the variable ACME_AI_API_KEY"),
        ({"profiles": {"a": PAID | {"api_key_env": KEY}}}, "must be the name of a variable"),
        ({"profiles": {"a": PAID | {"api_key_env": LOWER_CASE_KEY}}}, "in capitals"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_a_key(tmp_path, data, said):
    with pytest.raises(InputError, match=said) as refusal:
        ProfileStore.read([saved(tmp_path, data)])
    assert KEY not in str(refusal.value) and LOWER_CASE_KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("profile", "variable"),
    [
        (PAID, "ACME_AI_API_KEY"),
        (PAID | {"provider": "gemini"}, "GOOGLE_API_KEY"),
        (PAID | {"provider": "ollama", "api_key_env": "LAB_KEY"}, "LAB_KEY"),
    ],
)
def test_the_key_comes_from_its_variable_and_is_never_printed(monkeypatch, profile, variable):
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    monkeypatch.setenv(variable, " ")
    assert config_of(profile) is None
    monkeypatch.setenv(variable, f"{KEY}\n")
    assert config_of(profile).api_key == KEY
    assert KEY not in repr(config_of(profile))


def test_a_local_server_needs_no_key_and_other_settings_are_kept():
    config = config_of({"provider": "Ollama", "model": "m", "api_type": "chat", "price": 2})
    assert (config.provider, config.api_type, config.options) == ("ollama", "chat", {"price": 2})


def test_a_local_model_can_be_named_without_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "transformers:org/small")
    store = ProfileStore.read([saved(tmp_path, {"profiles": {"transformers:mine": PAID}})])
    assert store.find("") == {"provider": "transformers", "model": "org/small"}
    assert store.find("transformers:mine") == PAID
    assert "no LLM profile" in store.why_unusable("transformers:")
    assert "no LLM profile" in store.why_unusable("openai:gpt-4o")
