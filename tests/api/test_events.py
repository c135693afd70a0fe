import asyncio
import json
from collections import defaultdict

import pytest
from websockets.sync.client import connect

from agentcanvas_flows.api.navigate import Outbox
from agentcanvas_flows.graph.display import base64_to_image
from tests.api.playing import GRID, RUN, counter, post
from tests.engine.graphs import const, graph


def frames_of(api, socket, **body):
    name = post(api, RUN, {"step_delay_ms": 0} | body)["execution_id"]
    heard = defaultdict(list)
    while not heard["nav_complete"] and not any("error" in s for s in heard["nav_status"]):
        frame = json.loads(socket.recv(60))
        assert frame["execution_id"] == name
        heard[frame["type"]].append(frame["data"])
    return heard


@pytest.mark.glossary("execution_id", "GraphOut", "exec_log", "error_event")
def test_the_socket_carries_every_kind_of_frame(api):
    with connect(f"ws://127.0.0.1:{api.base_url.port}/ws", proxy=None) as socket:
        for text in ("not json", "[]", '{"type": "ping"}'):
            socket.send(text)
        assert json.loads(socket.recv(60))["type"] == "pong"

        heard = frames_of(api, socket, **GRID)
        (end,) = heard["nav_complete"]
        assert [status["status"] for status in heard["nav_status"]] == ["running", "done"]
        assert [view["step"] for view in heard["nav_step"]] == list(range(1, end["step"] + 1))
        for view in heard["nav_step"]:
            assert base64_to_image(view["rgb_base64"])[0, 0, 0] == view["position"][0] * 28
        assert sum(entry["node_id"] == "policy" for entry in heard["exec_log"]) == end["step"]

        heard = frames_of(api, socket, loop_definition=counter(3))
        assert [view["fields"]["text"] for view in heard["viewer_data"]] == [1, 2, 3]
        assert not heard["nav_step"]

        failing = graph({"a": const(1), "b": "fail"}, "a > b").to_dict()
        heard = frames_of(api, socket, loop_definition=failing)
        (event,) = heard["error_event"]
        assert (event["code"], event["scope"]["node_id"]) == ("NODE_EXEC_FAIL", "b")
    assert api.get("/api/errors").json() == {"events": [event]}
    assert api.delete("/api/errors").json() == {"cleared": 1}
    assert api.get("/api/errors").json() == {"events": []}


def test_a_client_that_falls_behind_loses_the_oldest_frames():
    many, large = Outbox(), Outbox()
    for number in range(1500):
        many.put(str(number))
    for letter in "abc":
        large.put(letter * 12 * 2**20)
    assert (asyncio.run(many.get()), asyncio.run(large.get())[0]) == ("500", "b")
