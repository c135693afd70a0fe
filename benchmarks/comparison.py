"""How often `compare`'s 95% interval covers the true difference, beside one that ignores scenes."""

from __future__ import annotations

import itertools

import numpy as np
from scipy.special import ndtr

from agentcanvas_flows.analysis import seeds
from agentcanvas_flows.analysis.paired import estimate

from .measuring import verdict

# Episodes in each of 11 scenes. The second is about as uneven as R2R's val_unseen.
LAYOUTS = {
    "equal scenes": [30] * 11,
    "unequal scenes": [18, 60, 141, 177, 183, 270, 300, 300, 300, 300, 300],
    "one scene holds half": [200] + [20] * 10,
}
SCENE_SPREAD, MEAN_GAIN = 0.7, 0.2


def coverage(sizes: list[int], gain_spread: float, trials: int) -> tuple[float, float]:
    """Clustered and not. Success is a normal variable over 0, which scene and change both shift."""
    draw = np.random.default_rng(0)
    scene = np.repeat(np.arange(len(sizes)), sizes)
    names = [str(number) for number in scene]
    truth = ndtr(MEAN_GAIN / np.sqrt(1 + SCENE_SPREAD**2 + gain_spread**2)) - 0.5
    covered = np.zeros(2)
    for _ in range(trials):
        ease = draw.normal(0, SCENE_SPREAD, len(sizes))[scene]
        gain = draw.normal(MEAN_GAIN, gain_spread, len(sizes))[scene]
        shared, *own = draw.normal(0, np.sqrt(0.5), (3, len(scene)))
        a, b = ease + shared + own[0] > 0, ease + gain + shared + own[1] > 0
        differences = (b.astype(float) - a).tolist()
        for place, scenes in enumerate((names, [""] * len(names))):
            found = estimate(differences, scenes, binary=True)
            covered[place] += found is not None and found.low <= truth <= found.high
    return covered[0] / trials, covered[1] / trials


def coverage_over_seeds(
    sizes: list[int], gain_spread: float, seed_spread: float, trials: int, same_seeds: bool = True
) -> tuple[float, float]:
    """Over three seeds, each of which shifts all of an agent's episodes; and ignoring that."""
    draw = np.random.default_rng(0)
    scene = np.repeat(np.arange(len(sizes)), sizes)
    names = [str(number) for number in scene]
    truth = ndtr(MEAN_GAIN / np.sqrt(1 + SCENE_SPREAD**2 + gain_spread**2 + seed_spread**2)) - 0.5
    covered = np.zeros(2)
    for _ in range(trials):
        ease = draw.normal(0, SCENE_SPREAD, len(sizes))[scene]
        ease += draw.normal(0, np.sqrt(0.5), len(scene))
        gain = draw.normal(MEAN_GAIN, gain_spread, len(sizes))[scene]
        luck = draw.normal(0, np.sqrt(0.5), (2, 3, len(scene)))
        luck += draw.normal(0, seed_spread, (2, 3, 1))
        a, b = (ease + luck[0] > 0).astype(float), (ease + gain + luck[1] > 0).astype(float)
        ours = seeds.estimate(a.tolist(), b.tolist(), names, same_seeds, binary=True)
        blind = estimate((b - a).mean(axis=0).tolist(), names, binary=False)
        covered += [
            found is not None and found.low <= truth <= found.high for found in (ours, blind)
        ]
    return covered[0] / trials, covered[1] / trials


def main() -> None:
    for name, sizes in LAYOUTS.items():
        for gain_spread in (0.0, 0.5):
            clustered, naive = coverage(sizes, gain_spread, trials=4000)
            print(
                f"{name:22} the gain varies by {gain_spread}: {clustered:.1%} "
                f"{verdict(clustered >= 0.92)}; ignoring scenes {naive:.1%}"
            )
    for name, sizes in list(LAYOUTS.items())[:2]:
        for gain_spread, seed_spread in itertools.product((0.0, 0.5), (0.0, 0.05, 0.1, 0.3)):
            ours, blind = coverage_over_seeds(sizes, gain_spread, seed_spread, trials=1000)
            print(
                f"3 seeds, {name:15} the gain varies by {gain_spread}, a seed by {seed_spread}: "
                f"{ours:.1%} {verdict(ours >= 0.92)}; ignoring seeds {blind:.1%}"
            )


if __name__ == "__main__":
    main()
