"""A track with a goal three steps on, and an agent whose `slip` picks one honest mistake."""

import logging

import numpy as np

from agentcanvas_flows.nodes import (
    BaseCanvasNode,
    BaseEnvPanel,
    BaseNodeSet,
    EnvPanelAction,
    EnvPanelField,
    PortDef,
)

GOAL, HORIZON = 3, 5


class TrackNode(BaseCanvasNode):
    def __init__(self, track):
        super().__init__()
        self.track = track


class Reset(TrackNode):
    node_type = "track__reset"
    input_ports = [PortDef("trigger", "ANY", optional=True)]
    output_ports = [PortDef("instruction", "TEXT")]

    async def forward(self, inputs, ctx):
        self.track.place = 0
        return {"instruction": "Walk to the goal."}


class Step(TrackNode):
    node_type = "track__step"
    input_ports = [PortDef("action", "DISCRETE_ACTION")]
    output_ports = [
        PortDef("terminated", "BOOL"),
        PortDef("truncated", "BOOL"),
        PortDef("info", "ANY"),
    ]

    async def forward(self, inputs, ctx):
        self.track.place += inputs["action"]
        place = self.track.place
        arrived = place == GOAL and not self.config.get("endless")
        return {"terminated": arrived, "truncated": place >= HORIZON, "info": place}


class Evaluate(TrackNode):
    node_type = "track__evaluate"
    input_ports = [PortDef("trigger", "ANY")]
    output_ports = [PortDef("metrics", "METRICS")]

    async def forward(self, inputs, ctx):
        success = float(self.track.place == GOAL)
        if self.config.get("as_array"):
            success = np.array([success])
        return {"metrics": {"success": success, "place": self.track.place}}


class Track(BaseNodeSet):
    name = "track"

    class env_panel(BaseEnvPanel):
        name = "track"
        fields = [EnvPanelField("episode_index", "number", "Episode", min=0, max=3)]
        actions = [EnvPanelAction("play", "Play", side_effect="run_start")]
        index = 0

        async def on_load(self):
            return {"episode_index": self.index, "current_episode": {"episode_id": str(self.index)}}

        async def on_field_change(self, name, value):
            if name == "episode_index":
                self.index = int(value)
            return await self.on_load()

        async def on_action(self, name, params):
            return {"ok": True, "side_effect": "run_start"}

    def get_tools(self):
        return [Reset(self), Step(self), Evaluate(self)]

    async def get_eval_metadata(self):
        return {"splits": ["val"], "episode_counts": {"val": 4}}


class Act(BaseCanvasNode):
    node_type = "walker__act"
    input_ports = [PortDef("text", "ANY", optional=True), PortDef("hint", "ANY", optional=True)]
    output_ports = [
        PortDef("action", "DISCRETE_ACTION"),
        PortDef("done", "BOOL"),
        PortDef("metrics", "METRICS"),
    ]

    async def forward(self, inputs, ctx):
        slip = self.config.get("slip")
        if slip == "claims":
            return {"action": 0, "done": True, "metrics": {"success": 1}}
        if slip == "notes_error":
            self._self_log("error", "the caption file is missing")
        if slip == "logs_error":
            logging.getLogger(__name__).error("The detector did not load; going on without it.")
        return {"action": 1}


class Relay(BaseCanvasNode):
    node_type = "walker__relay"
    input_ports = [PortDef("value", "ANY")]
    output_ports = [PortDef("value", "ANY")]

    async def forward(self, inputs, ctx):
        return {"value": inputs["value"]}


class Walker(BaseNodeSet):
    name = "walker"

    def get_tools(self):
        return [Act(), Relay()]
