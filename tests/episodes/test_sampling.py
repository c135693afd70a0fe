"""The order of which every prefix is a sample."""

import random
import statistics
from collections import Counter
from itertools import islice

import pytest

from agentcanvas_flows.episodes.sampling import Kind, sample_order, unlisted_order


def split_of(sizes):
    """Return a split whose scenes have these sizes, with three episodes to a path."""
    kinds = (
        Kind(f"scene{scene}", "", str(number // 3))
        for scene, size in enumerate(sizes)
        for number in range(size)
    )
    return dict(enumerate(kinds))


@pytest.mark.parametrize("sizes", [[6] * 10, [45, 6, 3, 2, 1, 1, 1, 1]])
def test_a_samples_mean_has_no_bias_and_varies_less_than_a_random_ones(sizes):
    kinds, chance = split_of(sizes), random.Random(0)
    # The later scenes score far higher, so giving small scenes more than their share would show.
    scores = [int(kind.scene[5:]) + chance.random() for kind in kinds.values()]
    orders = [sample_order(kinds, seed) for seed in range(1500)]
    for size in (1, 5, 13, 40):
        means = [statistics.fmean(scores[index] for index in order[:size]) for order in orders]
        error = statistics.stdev(means) / len(means) ** 0.5
        assert abs(statistics.fmean(means) - statistics.fmean(scores)) < 3.5 * error
        drawn = Counter(index for order in orders for index in order[:size])
        share = size / len(kinds)
        spread = (len(orders) * share * (1 - share)) ** 0.5
        assert all(abs(drawn[index] - len(orders) * share) < 4.5 * spread for index in kinds)
        at_random = statistics.variance(scores) / size * (1 - share)
        assert size == 1 or statistics.variance(means) < at_random


def test_every_prefix_keeps_unequal_scenes_in_proportion_and_repeats_no_path_early():
    sizes = [600, 300, 90, 45, 9, 3]
    kinds = split_of(sizes)
    for seed in range(10):
        order, counts = sample_order(kinds, seed), Counter()
        assert sorted(order) == list(kinds)
        for size, index in enumerate(order, 1):
            counts[kinds[index].scene] += 1
            shares = (size * each / len(kinds) for each in sizes)
            assert all(abs(counts[f"scene{n}"] - share) < 2.5 for n, share in enumerate(shares))
        assert len({kinds[index] for index in order[:200]}) == 200


@pytest.mark.parametrize(("scenes", "tasks"), [(20, 5), (4, 12), (10, 10)])
def test_scenes_and_tasks_are_spread_at_once(scenes, tasks):
    cells = [Kind(f"s{s}", f"t{t}") for s in range(scenes) for t in range(tasks)]
    kinds, size = dict(enumerate(cells * 2)), max(scenes, tasks)
    for seed in range(20):
        sample = [kinds[index] for index in sample_order(kinds, seed)[:size]]
        assert len({kind.scene for kind in sample}) >= 0.75 * scenes
        assert len({kind.task for kind in sample}) >= 0.75 * tasks


def test_the_order_is_the_same_in_every_release():
    # A stored sample is extended by drawing it again.
    assert sample_order(split_of([6, 3, 1])) == [6, 3, 1, 7, 9, 5, 2, 8, 4, 0]
    assert list(unlisted_order(10)) == [0, 7, 4, 1, 8, 5, 2, 9, 6, 3]


@pytest.mark.parametrize("size", [1, 2, 3, 60, 64])
def test_unlisted_episodes_each_come_once(size):
    assert sorted(unlisted_order(size, seed=3)) == list(range(size))


def test_unlisted_episodes_are_spread_over_the_whole_range():
    assert {index // 10**8 for index in islice(unlisted_order(10**9), 20)} == set(range(10))
