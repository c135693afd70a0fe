"""An episode's model calls and logged values, of format 1. Never edit that folder."""

from pathlib import Path

from agentcanvas_flows.runs.log import read_firings

STORED = Path(__file__).with_name("calls-0.3")


def test_a_call_stored_as_changes_and_the_logged_values_are_read():
    _, firing = (each for each in read_firings(STORED / "log.jsonl") if each.node_id == "agent")
    (call,) = firing.calls
    text, picture = call.messages[0]["content"]
    assert text["text"].startswith("Rule 0: never") and text["text"].endswith("Step 1. Go on?")
    assert (call.number, call.reply, call.reasoning) == (1, "yes", "It is near.")
    visited, sure = (item for item in firing.inner_log if "shown" in item)
    assert sure == {"key": "sure", "value": 0.25, "shown": "data"} and visited["range"] == [0, 1]
    assert (STORED / picture["path"]).is_file() and (STORED / visited["value"]["path"]).is_file()
