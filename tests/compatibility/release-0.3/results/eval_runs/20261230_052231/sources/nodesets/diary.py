from agentcanvas_flows import nodes


class Diary(nodes.Env):
    name = "diary"
    observation_ports = [nodes.PortDef("history", "TEXT")]
    action_port = nodes.PortDef("action", "DISCRETE_ACTION")

    def episodes(self, split):
        return [nodes.Episode(f"day-{n}", f"house-{n}", "Write.", {"lines": 4 + n}) for n in (0, 1)]

    def begin(self, episode, seed):
        self.lines, self.wanted = [], episode.content["lines"]

    def observe(self):
        return {"history": "\n".join(self.lines)}

    def step(self, action):
        self.lines += [f"line {len(self.lines)} " * 100] * action
        return 0.0, action == 0, False, {}

    def score(self):
        return {"success": len(self.lines) == self.wanted}
