import numpy as np
import pytest
from scipy import stats

from agentcanvas_flows.analysis import paired
from benchmarks.comparison import coverage


@pytest.mark.parametrize("sizes", [[12] * 11, [2, 4, 7, 9, 9, 13, 15, 15, 15, 15, 40]])
def test_with_11_scenes_the_interval_covers_the_truth_where_a_naive_one_does_not(sizes):
    clustered, naive = coverage(sizes, gain_spread=0.7, trials=600)
    assert 0.92 <= clustered < 0.99
    assert naive < 0.85


def test_equal_scenes_give_the_t_test_of_their_means():
    values = np.random.default_rng(0).normal(0.3, 1, (7, 4))
    found = paired.by_scene(values.ravel().tolist(), [f"s{n // 4}" for n in range(28)])
    expected = stats.ttest_1samp(values.mean(axis=1), 0)
    assert found == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_unequal_scenes_give_the_estimator_in_its_matrix_form():
    scene = np.repeat(np.arange(6), [1, 2, 3, 5, 8, 20])
    values, count = np.random.default_rng(1).normal(scene / 5, 1), len(scene)
    residual_maker, columns = np.eye(count) - 1 / count, []
    for rows in (scene == number for number in range(6)):
        sizes, axes = np.linalg.eigh(residual_maker[rows][:, rows])
        columns.append(residual_maker[:, rows] @ (axes / np.sqrt(sizes) @ axes.T).sum(1) / count)
    weights = np.array(columns)
    spectrum = np.linalg.eigvalsh(weights @ weights.T)
    freedom = spectrum.sum() ** 2 / (spectrum**2).sum()
    expected = stats.t.interval(0.95, freedom, values.mean(), np.linalg.norm(weights @ values))
    assert paired.by_scene(values.tolist(), list(map(str, scene)))[:2] == pytest.approx(expected)


@pytest.mark.parametrize(("gained", "lost"), [(0, 5), (3, 12), (7, 7), (40, 22)])
def test_mcnemar_is_the_exact_binomial_test(gained, lost):
    expected = stats.binomtest(gained, gained + lost).pvalue
    assert paired.mcnemar_p([1] * gained + [-1] * lost + [0] * 9) == pytest.approx(expected)


@pytest.mark.parametrize("binary", [True, False])
def test_a_few_episodes_that_all_agree_prove_nothing(binary):
    assert paired.estimate([1.0] * 5, list("abcde"), binary).p == pytest.approx(1 / 16)


def test_equal_differences_have_an_interval_only_where_their_signs_are_evidence():
    assert paired.estimate([-7.0] * 5, list("abcde"), binary=False)[:2] == (-np.inf, np.inf)
    assert paired.estimate([-7.0] * 6, list("abcdef"), binary=False) == pytest.approx(
        (-7, -7, 1 / 32)
    )


def test_no_flips_still_leave_room_for_a_difference():
    low, high, p = paired.estimate([0.0] * 20, list("abcde") * 4, binary=True)
    assert low < -0.1 < 0.1 < high and p == 1


def test_the_episodes_said_to_be_needed_detect_the_gap_about_four_times_in_five():
    draw = np.random.default_rng(2)

    def play(scenes):
        values = draw.normal(draw.normal(0.3, 0.4, (scenes, 1)), 1, (scenes, 5))
        return values.ravel().tolist(), [f"s{n // 5}" for n in range(5 * scenes)]

    scenes = round(paired.episodes_needed(*play(2000), gap=0.3, binary=False) / 5)
    power = np.mean([paired.estimate(*play(scenes), binary=False).p < 0.05 for _ in range(400)])
    assert 0.73 < power < 0.87
