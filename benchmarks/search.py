"""How good a search's winner is, and how honest its score, in seeded simulation.

    python -m benchmarks.search [SEARCHES]

24 variants succeed or fail on 400 episodes in 20 scenes. The search has a third of the full grid's
episodes, and uses the product's own rule and interval. A variant's true score is its chance of
success in new scenes.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from agentcanvas_flows.analysis import search_rule as rule
from agentcanvas_flows.nodes import Metric
from agentcanvas_flows.runs.statistics import interval, mean

VARIANTS, SCENES, PER_SCENE = 24, 20, 20
GRID = VARIANTS * SCENES * PER_SCENE
BUDGET = GRID // 3
SUCCESS = Metric.rate("success")


class Truth(NamedTuple):
    """Standard deviations, in units of the episode's own luck. 0.1 is about 4 points."""

    variants: float
    scenes: float = 0.0
    variant_by_scene: float = 0.0
    # How hard an episode is for every variant alike.
    episodes: float = 0.0


TRUTHS = {
    "equal variants": Truth(0.0, scenes=0.4),
    "close variants": Truth(0.04),
    "variants a few points apart": Truth(0.08),
    "distinct variants": Truth(0.25),
    "scene effects": Truth(0.1, scenes=0.5),
    "variant-by-scene effects": Truth(0.1, scenes=0.4, variant_by_scene=0.25),
    "the same episodes are hard for all": Truth(0.15, 0.5, 0.15, episodes=1.5),
}


class Outcome(NamedTuple):
    episodes: int
    # The true score of the grid's winner, less that of the search's.
    regret: float
    # The reported score less the true one, and the same for the score that it was chosen by.
    bias: float
    selection_bias: float
    covered: bool


def simulate(truth: Truth, seed: int) -> Outcome:
    from scipy.special import ndtr

    random = np.random.default_rng(seed)
    # Scene by scene in turn, so that every prefix is a sample.
    scene_of = np.tile(np.arange(SCENES), PER_SCENE)
    skill = random.normal(0, truth.variants, VARIANTS)
    by_scene = random.normal(0, truth.scenes, SCENES)
    by_scene = by_scene + random.normal(0, truth.variant_by_scene, (VARIANTS, SCENES))
    luck = random.normal(0, truth.episodes, len(scene_of))
    luck = luck + random.normal(0, 1, (VARIANTS, len(scene_of)))
    success = (skill[:, None] + by_scene[:, scene_of] + luck > 0).astype(float)
    true_scores = ndtr(skill / np.linalg.norm([1, *truth[1:]]))

    scenes = np.array([f"scene{number}" for number in scene_of])
    held = sorted(rule.set_aside(scenes.tolist(), seed))
    pool = sorted(set(range(len(scenes))) - set(held))
    played = dict.fromkeys(range(VARIANTS), 0)
    left = BUDGET - 2 * rule.reserved_size(BUDGET, len(held))
    variants, size = list(played), rule.round_size([0] * VARIANTS, len(pool), left)
    while len(variants) > 1:
        left -= rule.cost(size, [played[variant] for variant in variants])
        played |= dict.fromkeys(variants, size)
        values = {variant: success[variant, pool[:size]].tolist() for variant in variants}
        own = scenes[pool[:size]].tolist()
        variants, size = rule.next_round(values, own, SUCCESS, played, len(pool), left)
    winner, spent = variants[0], sum(played.values())
    runs = [0] * len({0, winner})
    held = held[: rule.affordable_size(runs, len(held), BUDGET - spent)]
    reported = success[winner, held].tolist()
    low, high = interval(reported, scenes[held].tolist(), SUCCESS)
    return Outcome(
        episodes=spent + rule.cost(len(held), runs),
        regret=true_scores[success.mean(axis=1).argmax()] - true_scores[winner],
        bias=mean(reported) - true_scores[winner],
        selection_bias=success[winner, pool[:size]].mean() - true_scores[winner],
        covered=low <= true_scores[winner] <= high,
    )


def main(searches: int = 2000) -> int:
    print(f"{searches:,} searches each. Points, ± one standard error. The grid has {GRID:,}.")
    print("Truth | Most episodes | Behind the grid's | Bias | Covered | Bias of the selection")
    missed = False
    for number, (name, truth) in enumerate(TRUTHS.items()):
        seeds = range(number * searches, (number + 1) * searches)
        outcomes = np.array([simulate(truth, seed) for seed in seeds], dtype=float)
        _, regret, bias, selection_bias, covered = 100 * outcomes.mean(axis=0)
        errors, most = 100 * outcomes.std(axis=0) / searches**0.5, outcomes[:, 0].max()
        print(
            f"{name} | {most:,.0f} | {regret:.2f} ± {errors[1]:.2f} | {bias:+.2f} ± {errors[2]:.2f}"
            f" | {covered:.1f}% | {selection_bias:+.1f}"
        )
        missed |= most > BUDGET or regret > 1 or abs(bias) > 0.5 or covered < 92
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
