"""BabyAI's own bot, and what its agent sees in words."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from agentcanvas_flows.nodes import Context, node

_SCENERY = ("unseen", "empty", "wall", "floor")


class Decision(NamedTuple):
    action: Annotated[int, "DISCRETE_ACTION"]


class Description(NamedTuple):
    text: str


@node(node_type="gym_agents__babyai_bot")
def babyai_bot(env: Any, ctx: Context) -> Decision:
    """The next action of BabyAI's bot, which reads the env's whole state."""
    from minigrid.utils.baby_ai_bot import BabyAIBot

    if ctx.bot is None:
        ctx.bot = BabyAIBot(env)
    return Decision(int(ctx.bot.replan()))


@node(node_type="gym_agents__babyai_text")
def babyai_text(observation: Any) -> Description:
    """What a MiniGrid agent sees and carries, a line for each thing."""
    # The view is indexed by column and row. The agent is in the middle of its last row, facing up.
    view = np.asarray(observation["image"])
    column, row = len(view) // 2, view.shape[1] - 1
    carried = _thing(view[column, row])
    lines = [f"You carry {carried or 'nothing'}."]
    for name, across, ahead in (("ahead", 0, 1), ("to the left", -1, 0), ("to the right", 1, 0)):
        steps = range(1, (row if ahead else column) + 1)
        cells = (view[column + across * n, row - ahead * n] for n in steps)
        wall = next((n for n, cell in enumerate(cells, 1) if _kind(cell) == "wall"), None)
        lines += [f"A wall is {_steps(wall)} {name}."] if wall else []
    places = sorted(np.ndindex(*view.shape[:2]), key=lambda p: abs(p[0] - column) + row - p[1])
    for x, y in places[1:]:
        if thing := _thing(view[x, y]):
            side = "to the left" if x < column else "to the right"
            ways = [(row - y, "ahead"), (abs(x - column), side)]
            place = " and ".join(f"{_steps(count)} {way}" for count, way in ways if count)
            lines.append(f"{thing.capitalize()} is {place}.")
    return Description("\n".join(lines))


def _kind(cell: np.ndarray) -> str:
    from minigrid.core.constants import IDX_TO_OBJECT

    return str(IDX_TO_OBJECT[cell[0]])


def _thing(cell: np.ndarray) -> str | None:
    from minigrid.core.constants import IDX_TO_COLOR, STATE_TO_IDX

    if _kind(cell) in _SCENERY:
        return None
    states = [name for name, index in STATE_TO_IDX.items() if index == cell[2]]
    words = [*(states if _kind(cell) == "door" else []), IDX_TO_COLOR[cell[1]], _kind(cell)]
    return " ".join(["an" if words[0][0] in "aeiou" else "a", *words])


def _steps(count: int) -> str:
    return f"{count} step{'s' * (count != 1)}"
