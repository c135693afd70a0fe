import httpx
import numpy as np
import pytest

from agentcanvas_flows.hosting.host import Host
from agentcanvas_flows.nodes.serialization import deserialize_value, serialize_value
from agentcanvas_flows.workspace import Workspace


@pytest.fixture
def host(lab, tmp_path):
    workspace = Workspace(lab.workspace)
    started = Host(workspace.catalog.nodesets["lab"], workspace.roots, tmp_path / "host")
    yield started
    started.close()


def test_a_peer_calls_a_node_with_json(host):
    array = np.arange(6, dtype=np.float16).reshape(2, 3)
    with httpx.Client(base_url=host.address.url, trust_env=False, timeout=60) as client:
        reply = client.post("/call/lab__double", json={"inputs": {"value": serialize_value(array)}})
        manifest = client.get("/manifest").json()
        unknown = client.post("/call/lab__duble", json={})
        garbled = client.post("/call/lab__double", content=b"[")
        failing = client.post("/call/lab__double", json={"inputs": {"value": None}})
    doubled = deserialize_value(reply.json()["outputs"]["value"])
    assert doubled.dtype == np.float16 and np.array_equal(doubled, array * 2)
    assert manifest["nodes"]["lab__double"]["batched"] and manifest["containers"] == {"tally": ""}
    assert (unknown.status_code, garbled.status_code, failing.status_code) == (400, 400, 500)
    assert "Did you mean 'lab__double'" in unknown.json()["detail"]


def test_only_a_caller_with_the_token_is_served(host):
    base, token = f"http://127.0.0.1:{host.address.port}", host.address.token
    with httpx.Client(base_url=base, trust_env=False, timeout=60) as client:
        refused = [client.get(path) for path in ("/manifest", "/session", "/t/wrong/manifest")]
        refused.append(client.post("/call/lab__crash", json={}))
        served = client.get("/manifest", headers={"Authorization": f"Bearer {token}"})
    assert [reply.status_code for reply in refused] == [401] * 4
    assert served.status_code == 200 and token not in host.log.read_text()
