"""No API key reaches a run folder, an export, a log or Prefect."""

import json
import pickle
import re
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.agents.capture import capture
from agentcanvas_flows.evaluation.sealing import shareable_content
from agentcanvas_flows.keys import holds_key, keys_in, masked
from agentcanvas_flows.llm.profiles import storable
from tests.evaluation.project import project, values  # noqa: F401

# ruff: noqa: F811
SHAPED, PLAIN = "sk-FAKE-0123456789abcdefghij", "FAKE0123456789abcdef"
LEAKY = """
    import logging, os, subprocess, sys
    from agentcanvas_flows.nodes import get_llm_config
    from my_keys import KEY
    from private import FACTOR
    import settings

    def act(obs, api_key=os.environ["MY_SERVICE_KEY"], other=KEY):
        config = get_llm_config()
        said = f"{api_key}\\n{other} {config.base_url} {config.params} {open('.env').read()}"
        print(said), print(said, file=sys.stderr), logging.warning(said)
        subprocess.run(["echo", said])
        if obs["number"]:
            raise ValueError(said)
        return FACTOR * len(api_key + other)
"""
PROFILE = {
    "provider": "echo",
    "model": "echo",
    "base_url": "http://me:FAKE-password@127.0.0.1/v1?api-version=2&key=FAKE-in-query",
    "params": {"extra_headers": {"X-Auth": "Basic FAKE-in-header", "X-Title": "paper"}},
}


def leaks(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [str(path) for path in files if b"FAKE" in path.read_bytes()]


def test_an_agent_gets_its_keys_and_nothing_stores_them(project, monkeypatch):
    monkeypatch.setenv("MY_SERVICE_KEY", PLAIN)
    project.write("agent.py", LEAKY)
    project.write("my_keys.py", f"KEY = {SHAPED!r}")
    project.write("settings.py", "password = 'FAKE-and-guessable'")
    project.write("private.py", "FACTOR = 1  # FAKE").chmod(0o600)
    project.write(".env", "plain text")
    project.write(
        "workspace/profiles.json", json.dumps({"active": "p", "profiles": {"p": PROFILE}})
    )
    # With a database of its own, which is copied into the run's folder.
    arguments = ("agent.py:act", "--env", "echo", "--episodes", 2, "--shard", "0/1", "--name", "k")
    done = project.bench.command("eval", *arguments, "--json")
    summary = acf.Summary(**json.loads(done.stdout))
    assert summary.episodes[0].metrics == {"value": len(PLAIN + SHAPED)}
    assert "ValueError: ****" in summary.episodes[1].error
    project.bench.command("export", "k", "--format", "json")
    run_dir = Path(summary.run_dir)
    assert (run_dir / "processes/prefect.db").exists() and (run_dir / "export.json").exists()
    assert (leaks(project.bench.out), "FAKE" in done.stdout + done.stderr) == ([], False)
    assert sorted(file.name for file in (run_dir / "sources").rglob("*.*")) == [
        "agent.py",
        "echo.py",
    ]

    # A new key is no new experiment, and a rerun finds the files and the profile in their places.
    project.write("my_keys.py", f"KEY = {SHAPED[:-1] + 'z'!r}")
    assert project.rerun(run_dir).episodes[0].metrics == summary.episodes[0].metrics
    assert leaks(project.bench.out) == []


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": {"agent.text": f"Use {SHAPED}."}},
        {"overrides": {"agent.token": PLAIN}},
        {"overrides": {"agent.text": {"headers": {"Authorization": f"Token {PLAIN}"}}}},
        {"overrides": {"agent.text": "postgresql://me:FAKE@localhost/db"}},
        {"selectors": {"api_key": PLAIN}},
    ],
)
def test_a_key_in_an_option_is_refused_with_the_way_to_pass_it(project, options):
    project.write("agent.py", "def act(obs, text='', token=''):\n    return 1")
    with pytest.raises(acf.InputError, match=r"holds an API key.*environment variable") as refusal:
        project.bench.run("agent.py:act", env="echo", **options)
    assert "FAKE" not in str(refusal.value)
    assert not project.bench.out.exists()


def test_a_key_in_a_graph_or_a_pickle_is_refused(project):
    project.write("agent.py", "def act(obs, text=''):\n    return 1")
    graph = acf.agent_graph("agent.py:act", "echo")
    next(node for node in graph.nodes if node.id == "agent").config["text"] = SHAPED
    assert "'agent.text' holds an API key" in project.bench.validate(graph).errors[0]
    with pytest.raises(acf.InputError, match=r"'agent\.text' holds an API key"):
        project.bench.run(graph)
    # In a pickle, a text of this length follows a letter.
    for held in (SHAPED.ljust(70, "x"), {"api_key": PLAIN}):
        with pytest.raises(acf.InputError, match="refers to an API key"):
            acf.agent_graph(lambda obs: len(held), "echo")  # noqa: B023


def test_a_password_is_found_where_json_has_escaped_it(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", password := 'FAKE"quoted\\123')
    assert json.loads(masked(json.dumps([password]))) == ["*" * (len(password) + 2)]
    project.write("agent.py", "def act(obs, text=''):\n    return 1")
    graph = acf.agent_graph("agent.py:act", "echo")
    next(node for node in graph.nodes if node.id == "agent").config["text"] = password
    assert "'agent.text' holds an API key" in project.bench.validate(graph).errors[0]


def test_ordinary_names_and_ids_are_no_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "EMPTY")
    monkeypatch.setenv("DATA_KEY", "val_unseen_2024")
    settings = {
        "eos_token": "<|end_of_text|>",
        "image_key": "observation.images.top",
        "sample_token": "ca9a282c9e77460f8360f564131a8af5",
        "api_key": "MY_API_KEY_2",
        "model": "hf_llava_v1_6_mistral_7b_instruct",
        "task": "task-0123456789abcdefghijklmn in val_unseen_2024 is EMPTY",
        "url": "ws://localhost:8000/v1?api-version=2024-01-01",
        "secret": 12345678901234567890,
        "said": "The secret: \n1234567890123456",
    }
    assert list(keys_in(settings)) == []
    assert masked(json.dumps(settings)) == json.dumps(settings)
    assert not holds_key(b"api_key = os.environ['OPENAI_API_KEY']\ntoken = tokenizer.eos_token\n")


def test_a_stored_profile_keeps_all_but_its_keys():
    stored = storable(PROFILE)
    assert stored["base_url"] == "http://***@127.0.0.1/v1?api-version=2&key=***"
    assert stored["params"] == {"extra_headers": {"X-Auth": "Basic ***", "X-Title": "paper"}}
    assert storable(stored) == stored


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", f"os.environ['MISTRAL_API_KEY'] = '{PLAIN}'"),
        ("a.py", f"os.getenv('MISTRAL_API_KEY', '{PLAIN}')"),
        ("a.py", f"key = os.environ.get('MISTRAL_API_KEY') or '{PLAIN}'"),
        ("a.py", f"parser.add_argument('--api-key', type=str, default='{PLAIN}')"),
        ("a.py", f"def act(obs, api_key: Optional[str] = '{PLAIN}'): ..."),
        ("a.py", f"API_KEYS = [\n    '{PLAIN}',\n]"),
        ("a.json", json.dumps({"Authorization": f"Token {PLAIN}"})),
        ("azure_key.txt", f"{PLAIN}\n"),
        ("together.key", PLAIN),
        # A pickle has this length as the digit 3, just before the text.
        ("a.pkl", pickle.dumps([SHAPED.ljust(51, "x")])),
        ("a.pt", b"PK\3\4" + pickle.dumps({"api_key": PLAIN}, protocol=2)),
    ],
)
def test_a_file_with_a_key_is_not_copied(tmp_path, name, content):
    path, content = tmp_path / name, content if isinstance(content, bytes) else content.encode()
    path.write_bytes(content)
    assert shareable_content(path, [str(tmp_path)]) is None
    path.write_bytes(harmless := re.sub(rb"FAKE[\w-]+", b"none", content))
    assert shareable_content(path, [str(tmp_path)]) == harmless


@pytest.mark.parametrize(
    "cell",
    [
        "API_KEY = typed\ndef act(obs): return len(API_KEY)",
        "def act(obs, api_key=typed): return len(api_key)",
        "act = (lambda api_key: lambda obs: len(api_key))(typed)",
        "class Client:\n  def __init__(self): self.api_key = given.pop()\n"
        "given = [typed]\nclient = Client()\ndef act(obs): return len(client.api_key)",
    ],
)
def test_a_key_of_no_known_shape_in_a_notebook_is_refused(cell):
    exec(cell, notebook := {"typed": PLAIN, "__name__": "__main__"})
    with pytest.raises(acf.InputError, match="refers to an API key"):
        capture(notebook["act"], ())


def test_each_key_of_a_variable_that_lists_several_is_masked(monkeypatch):
    monkeypatch.setenv("MY_API_KEYS", f"{PLAIN},{PLAIN[::-1]}")
    assert masked(f"Bad key {PLAIN}.") == f"Bad key {'*' * len(PLAIN)}."


def test_a_key_of_no_known_shape_is_masked_wherever_the_agent_got_it(project):
    agent = f"""
        import json
        API_KEY = "{PLAIN}1"

        def act(obs, token="{PLAIN}2"):
            print(API_KEY, token, open("azure_key.txt").read(), *json.load(open("a.json")).values())
            return int(api_key="{PLAIN}3")
    """
    project.write("agent.py", agent)
    project.write("azure_key.txt", f"{PLAIN}4")
    project.write(
        "a.json", json.dumps({"api_key": f"{PLAIN}5", "sample_token": "ca9a282c9e77460f"})
    )
    summary = project.play(episode_count=1)
    assert leaks(project.bench.out) == []
    log = Path(summary.run_dir, "episodes/ep0000/log.jsonl").read_text()
    assert "*** ca9a282c9e77460f" in log
    assert masked(f'f(api_key="{PLAIN[::-1]}")') == f'f(api_key="{"*" * len(PLAIN)}")'
