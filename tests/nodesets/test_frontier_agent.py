"""The frontier agent's nodes one by one, and its graph in the generated houses."""

import asyncio
import json
import math
from pathlib import Path

import numpy as np
import pytest

from agentcanvas_flows.llm import providers
from agentcanvas_flows.llm.calls import ChatReply
from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets.method.frontier_agent import FrontierAgent
from agentcanvas_flows.nodesets.method.frontier_agent.values import (
    FORWARD,
    FREE,
    FURNITURE,
    STOP,
    TURN_LEFT,
    UNKNOWN,
    WALL,
    in_cells,
)
from tests.reference_data import reference

pytestmark = pytest.mark.slow

GRAPH = "objnav_frontier"
BODY = {"radius_m": 0.18, "height_m": 0.88, "step_m": 0.25, "turn_deg": 30}
LENS = {"fx": 100.0, "fy": 100.0, "cx": 80.0, "cy": 60.0, "width": 160, "height": 120}
FLOOR = ((-50, -50, -1), (50, 50, 0))


def wall(x, y0=-20, y1=20, height=2.5):
    return (x, y0, 0), (x + 0.1, y1, height)


class Memory:
    def __getattr__(self, name):
        return None

    def log(self, name, value):
        setattr(self, name, value)


class Agent:
    """The nodes, wired by their ports' names, among boxes in the map's own frame."""

    def __init__(self, *boxes):
        self.boxes = np.array([FLOOR, *boxes], float)
        self.nodes = {n.node_type.partition("__")[2]: n for n in FrontierAgent().get_tools()}
        self.memory = {name: Memory() for name in self.nodes}
        self.values = {"body": BODY, "intrinsics": LENS, "depth_intrinsics": LENS, "mask": None}
        self.values |= {"depth_range": [0.5, 5.0], "camera_height": 0.88}

    def fire(self, names, **given):
        self.values |= given
        for name in names.split():
            self.nodes[name].config = {}
            self.values |= asyncio.run(self.nodes[name].forward(self.values, self.memory[name]))
        return self.values

    def look(self, x=0.0, y=0.0, heading=0.0, tilt=0.0, **given):
        """Fire all nodes on what a camera there sees."""
        down, right = (np.mgrid[:120, :160] + 0.5 - np.array([60, 80])[:, None, None]) / 100
        ahead, up = math.cos(tilt) + down * math.sin(tilt), math.sin(tilt) - down * math.cos(tilt)
        flat = (ahead - 1j * right) * np.exp(1j * heading)
        rays, along = np.stack([flat.real, flat.imag, up]), np.full(up.shape, np.inf)
        for low, high in (self.boxes - (x, y, 0.88))[..., None, None]:
            enters = np.minimum(low / rays, high / rays).max(axis=0)
            is_hit = (enters > 0) & (enters < np.maximum(low / rays, high / rays).min(axis=0))
            along = np.where(is_hit, np.minimum(along, enters), along)
        seen = {"depth": (along.clip(0.5, 5) - 0.5) / 4.5, "gps": [x, -y], "compass": [heading]}
        seen |= {"camera_tilt": tilt, **given}
        return self.fire("sense map frontiers locate plan stop", **seen)

    def cell(self, x, y):
        floor = self.values["map"]
        return floor["cells"][tuple(in_cells(floor, np.array([x, y])).astype(int))]

    def walk(self, is_blocked, target, most_steps):
        """Play until STOP. A step that would be blocked ends just before the obstacle."""
        self.memory["locate"].target, self.memory["locate"].leads = np.array([target]), []
        here, heading, bumps = 0j, 0.0, 0
        for _ in range(most_steps):
            action = self.look(here.real, here.imag, heading)["action"]
            if action == STOP:
                return (here.real, here.imag), bumps
            if action != FORWARD:
                heading += math.radians(30 if action == TURN_LEFT else -30)
                continue
            for _ in range(25):
                if is_blocked((then := here + 0.01 * np.exp(1j * heading)).real, then.imag):
                    bumps += 1
                    break
                here = then
        pytest.fail(f"No STOP: it is at {here}.")


@pytest.mark.parametrize("heading, tilt", [(0, 0), (0.5, 0), (-0.3, -0.5), (0.2, 0.15)])
def test_the_map_is_the_same_from_any_pose(heading, tilt):
    agent = Agent(wall(3.01), ((2.01, 0.5, 0), (2.3, 1.2, 0.4)))
    agent.look(0.3, 0.2, heading, tilt)
    assert agent.cell(1.5, 0.2) == agent.cell(2.9, 0) == FREE
    assert agent.cell(2.02, 0.7) == FURNITURE and agent.cell(2.02, -0.7) <= FREE
    assert agent.cell(3.02, 0) == (WALL if tilt >= 0 else FURNITURE)
    assert agent.cell(3.3, 0) == agent.cell(0, 0.2) == UNKNOWN


def test_clipped_depth_makes_no_obstacle():
    far, near = Agent(wall(7)), Agent(wall(0.3))
    assert far.look()["map"]["cells"].max() == FREE == far.cell(4.3, 0)
    assert near.look()["map"]["cells"].max() == UNKNOWN


def test_what_the_body_passes_under_is_no_obstacle():
    agent = Agent(((2, -3, 1.0), (2.1, 3, 2.5)))
    assert agent.look()["map"]["cells"].max() == FREE == agent.cell(3, 0)


def test_the_map_keeps_what_it_saw_when_it_grows():
    agent = Agent(wall(2.01))
    small = agent.look()["map"]["cells"].size
    assert agent.look(-9, -7, 3)["map"]["cells"].size > 4 * small
    assert (agent.cell(2.02, 0), agent.cell(1, 0), agent.cell(-11, -7)) == (WALL, FREE, FREE)


def test_the_only_frontiers_of_a_room_lie_beyond_its_door():
    sides = [((-2, y, 0), (2, y + 0.1, 2.5)) for y in (-2.1, 2)]
    agent = Agent(*sides, wall(-2.1), wall(2, y1=0.5), wall(2, y0=1.3))
    for turn in range(12):
        frontiers = agent.look(heading=math.radians(30 * turn))["frontiers"]
    assert len(frontiers) and (frontiers > (2, 0.4)).all()
    assert len(agent.values["route"]) and agent.values["goal"] == "frontiers"


def test_a_view_is_new_until_a_like_one_was_seen():
    agent, views = Agent(), [(0, 0, 0), (0, 0, 0.5), (0, 0, 1), (0.7, 0, 0), (1.1, 0, 0), (0, 0, 6)]
    assert [agent.look(*view)["is_new_view"] for view in views] == [1, 0, 1, 0, 1, 0]


def test_a_box_locates_the_object_and_not_the_floor_or_the_wall_behind():
    agent, mask = Agent(wall(4), ((2, 0.3, 0), (2.3, 0.9, 1))), np.zeros((480, 640), bool)
    mask[180:470, 100:300] = True
    target = agent.look(mask=mask)["target"]
    assert ((target > (1.9, 0.2)) & (target < (2.4, 1))).all() and len(target) >= 10
    assert np.array_equal(agent.look(heading=3, mask=None)["target"], target)


def test_a_mask_that_spills_over_a_doors_edge_puts_no_object_there():
    agent, mask = Agent(wall(1, y0=0), wall(4)), np.zeros((120, 160), bool)
    mask[50:70, 79:82] = True
    assert agent.look(mask=mask)["target"][:, 0].min() > 3.9


def test_an_object_beyond_the_depths_range_is_a_lead_and_no_place_to_stop():
    agent, mask = Agent(wall(8)), np.zeros((120, 160), bool)
    mask[55:65, 37:43] = True
    seen = agent.look(mask=mask)
    assert seen["leads"] == pytest.approx(np.array([[5, 2]]), abs=0.1) and not len(seen["target"])


@pytest.mark.parametrize("height, action", [(0.8, STOP), (2.5, FORWARD)])
def test_it_stops_across_furniture_but_not_across_a_wall(height, action):
    agent = Agent(wall(2, height=height))
    agent.look()
    given = {"target": [[2.3, 0]], "action": FORWARD, "arrived": False}
    assert agent.fire("stop", place={"x": 1.7, "y": 0}, **given)["action"] == action


def test_it_feels_its_way_round_what_it_cannot_see():
    def is_blocked(x, y):
        return 1 < x < 1.6 and abs(y) < 0.6

    end, bumps = Agent().walk(is_blocked, target=(3, 0), most_steps=90)
    assert math.dist(end, (3, 0)) <= 0.75 and bumps


def test_it_passes_a_narrow_door_in_a_thin_wall():
    def is_blocked(x, y):
        return abs(x - 2.05) < 0.25 and abs(y - 1) > 0.15

    agent = Agent(wall(2, y1=0.65), wall(2, y0=1.35))
    end, _ = agent.walk(is_blocked, target=(2.3, -0.6), most_steps=90)
    assert end[0] > 2.1 and math.dist(end, (2.3, -0.6)) <= 0.75


def test_the_picture_has_the_starts_heading_up_and_its_left_on_the_left():
    agent = Agent(wall(4))
    agent.look()
    agent.fire("draw", target=[[3, 1]])
    picture = np.array(agent.memory["draw"].map.convert("RGB"))
    target, itself = (
        np.argwhere((picture == colour).all(axis=2)).mean(axis=0)
        for colour in ((255, 140, 20), (225, 35, 50))
    )
    assert itself - target == pytest.approx((60, 20), abs=2)


@pytest.mark.parametrize(
    "given, said",
    [
        ({"depth": np.full((120, 160), 3.0)}, "not in metres"),
        ({"depth": np.zeros((60, 80))}, "'depth_intrinsics' describe"),
        ({"gps": [math.nan, 0]}, "input 'gps'"),
        ({"mask": np.zeros((120, 160, 3))}, "height x width booleans"),
    ],
)
def test_a_wrong_input_is_named(given, said):
    with pytest.raises(InputError, match=said):
        Agent().look(**given)


def play(bench, index, overrides, **options):
    small = {"reset.rgb_resolution": "160x120", "reset.depth_resolution": "160x120"}
    options = {"log_level": "off", "check_values": True, **options}
    return bench.run(
        GRAPH, split="train", episode_index=index, overrides=small | overrides, **options
    )


OTHER_BODY = {"body": "objectnav2023", "camera_height": 1.31, "hfov": 42, "depth_range": "0.3-8"}
OTHER_BODY |= {"turn_angle": 25, "rgb_resolution": "90x120", "depth_resolution": "120x160"}


@pytest.mark.parametrize("index, settings", [(0, {}), (1, {}), (2, {}), (3, OTHER_BODY)])
def test_with_the_semantic_frame_it_arrives_and_is_privileged(bench, index, settings):
    result = play(bench, index, {f"reset.{key}": value for key, value in settings.items()})
    assert (result.status, result.warnings, result.metrics["success"]) == ("done", [], 1)
    assert result.privileged


def test_the_semantic_frame_is_refused_on_a_real_dataset_before_the_run(bench):
    with pytest.raises(InputError, match="hm3d_v1 has none"):
        bench.evaluate(GRAPH, dataset="hm3d_v1", data=reference("data/objectnav/made"))


def test_the_map_is_logged_at_each_step(bench):
    result = play(bench, 0, {}, step_budget=3, log_level="full")
    assert (Path(result.run_dir) / "log.jsonl").read_text().count("__map.png") == 3


def test_a_vlm_is_asked_only_of_new_views_and_its_box_is_walked_to(bench, monkeypatch):
    prompts = []

    async def scripted(config, request):
        prompts.append(request.messages[-1]["content"][0]["text"])
        box = {"left": 0, "top": 400, "right": 1000, "bottom": 600}
        return ChatReply([json.dumps({"box": box if len(prompts) == 3 else None})])

    monkeypatch.setitem(providers.PROVIDERS, "echo", scripted)
    monkeypatch.setenv("AGENTCANVAS_LLM_PROFILE", "echo")
    result = play(bench, 4, {"recognise.@type": "frontier_agent__recognise_vlm"}, step_budget=30)
    assert (result.status, result.privileged, result.metrics["stopped"]) == ("done", [], 1)
    assert "tv monitor" in prompts[0] and 3 <= len(prompts) <= result.steps / 2


def test_with_detr_it_finds_a_plant_and_is_not_privileged(bench):
    from tests.nodesets.perception.test_real_models import DETR, folder_of

    folder_of(DETR)
    swap = {"recognise.@type": "frontier_detector__recognise", "reset.rgb_resolution": "640x480"}
    result = play(bench, 2, swap, step_budget=30)
    assert (result.status, result.privileged, result.metrics["success"]) == ("done", [], 1)
    assert [model["id"] for model in result.loaded["frontier_detector"]["models"]] == [DETR]
    assert sum(result.usage.values()) <= result.steps / 2
