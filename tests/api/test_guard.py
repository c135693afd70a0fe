import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.hosting.guard import access_token, token_file, token_in_shell, with_token
from agentcanvas_flows.network import is_another_users

TOKEN = "a-token-of-twenty-letters"


def test_other_names_and_other_pages_are_refused(api):
    own = str(api.base_url).rstrip("/")
    assert api.get("/health", headers={"Origin": own}).json()["status"] == "ok"
    assert api.get("/health", headers={"Host": "localhost:1"}).status_code == 200
    for headers in (
        {"Host": "rebound.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        assert api.get("/health", headers=headers).status_code == 403
    with pytest.raises(InvalidStatus):
        connect(own.replace("http", "ws") + "/ws", origin="http://page.example", proxy=None)


def test_a_body_over_the_limit_is_refused_however_it_is_sent(api):
    chunks = [b" " * 2**20] * 17
    for content in (b"".join(chunks), iter(chunks)):
        headers = {"Content-Type": "application/json"}
        assert api.post("/api/eval/v2/start", content=content, headers=headers).status_code == 413


def test_with_a_token_only_its_holders_are_served(bench, serving):
    with serving(bench, token=TOKEN) as client:
        assert client.get("/health").status_code == 401
        assert client.get("/health?token=wrong").status_code == 401
        bearing = {"Authorization": f"Bearer {TOKEN}", "Host": "lab-machine:8000"}
        assert client.get("/health", headers=bearing).status_code == 200
        opened = client.get(f"/health?token={TOKEN}", follow_redirects=True)
        assert opened.status_code == 200 and TOKEN not in str(opened.url)


def test_another_address_needs_a_long_token(bench):
    done = bench.command("dashboard", "--bind", "0.0.0.0", AGENTCANVAS_TOKEN="short")
    assert done.returncode == 2 and "AGENTCANVAS_TOKEN" in done.stderr


def test_one_token_is_made_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    assert access_token(make=False) == ""
    with ThreadPoolExecutor(8) as pool:
        (token,) = set(pool.map(lambda _: access_token(), range(8)))
    assert len(token) >= 32 and token_file().stat().st_mode & 0o777 == 0o600
    assert list(token_file().parent.iterdir()) == [token_file()]
    token_file().write_text("\n")
    with pytest.raises(InputError, match="holds no token"):
        access_token()
    token_file().chmod(0o640)
    with pytest.raises(InputError, match="open to other users"):
        access_token()
    monkeypatch.setenv("AGENTCANVAS_TOKEN", TOKEN)
    assert access_token() == TOKEN and TOKEN not in with_token("http://x") + token_in_shell()


def test_a_port_is_known_to_be_another_users(monkeypatch):
    if not Path("/proc/net/tcp").exists():
        pytest.skip("this system does not tell who listens")
    own = os.geteuid()
    # Root is trusted, so as root the socket is made under another id.
    os.seteuid(own or 4321)
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        assert not is_another_users(url)
    finally:
        os.seteuid(own)
    with listener:
        monkeypatch.setattr(os, "geteuid", lambda: own + 1)
        assert is_another_users(url)
    assert not is_another_users(url)
