import numpy as np
import pytest
import scipy.stats
from helpers import chiefly

from qjax import stats

SKEWED = np.random.default_rng(0).lognormal(size=50)
SHAPES = {
    "skewed": lambda generator, size: generator.lognormal(size=size),
    "two peaks": lambda generator, size: generator.normal(
        np.where(generator.random(size) < 0.35, 100, 450), 30
    ),
}


@pytest.mark.parametrize("size", [1, 3, 7, 50])
def test_the_iqm_is_scipys_trimmed_mean(size):
    assert stats.iqm(SKEWED[:size]) == pytest.approx(scipy.stats.trim_mean(SKEWED[:size], 0.25))


@pytest.mark.parametrize("statistic", chiefly(["mean", "median", "iqm"], "mean", "iqm"))
@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_cover_the_truth(shape, statistic):
    generator = np.random.default_rng(1)
    truth = stats.STATISTICS[statistic](SHAPES[shape](generator, 4_000_000))
    _, low, high = stats.bands([SHAPES[shape](generator, (2000, 50))], statistic)
    assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.98


def test_the_interval_of_an_iqm_agrees_with_scipy():
    theirs = scipy.stats.bootstrap([SKEWED], stats.iqm, method="percentile", random_state=0)
    assert stats.estimate(SKEWED, "iqm")[1:] == pytest.approx(
        tuple(theirs.confidence_interval), rel=0.03
    )


def test_resampling_stays_within_each_environment():
    assert stats.estimate([[0] * 5, [1] * 5], "mean") == (0.5, 0.5, 0.5)
    assert stats.estimate([[0] * 5, [1] * 5], "iqm") == (0.5, 0.5, 0.5)


def test_nearly_all_ties_give_a_finite_interval():
    value, low, high = stats.estimate([500] * 49 + [0])
    exact = scipy.stats.binomtest(49, 50).proportion_ci()
    assert (value, high) == (490, pytest.approx(500, abs=10))
    assert low == pytest.approx(500 * exact.low, abs=5)


@pytest.mark.parametrize("statistic", ["mean", "median", "iqm"])
def test_nan_is_never_dropped(statistic):
    assert np.isnan(stats.estimate([*SKEWED, np.nan], statistic).value)


def test_one_run_has_no_interval():
    assert str(stats.estimate([3.0])) == "3"


def test_pairing_removes_what_the_seeds_share():
    assert stats.paired_difference(SKEWED + 1, SKEWED) == pytest.approx((1, 1, 1))


def test_the_probability_of_improvement_is_mann_whitneys():
    first, second = np.round(SKEWED[:30] + 0.5), np.round(SKEWED[30:])

    def chance(a, b, axis=-1):
        return scipy.stats.mannwhitneyu(a, b, axis=axis).statistic / 600

    theirs = scipy.stats.bootstrap(
        [first, second], chance, n_resamples=3000, method="percentile", random_state=0
    )
    found = stats.probability_of_improvement(first, second)
    assert found.value == pytest.approx(chance(first, second))
    assert found[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.02)


def test_a_proportion_has_wilsons_interval():
    expected = scipy.stats.binomtest(8, 50).proportion_ci(method="wilson")
    assert stats.proportion(8, 50) == pytest.approx((0.16, *expected))


def test_a_profile():
    shares, _, _ = stats.performance_profile([[1, 2, 3, 4], [4, 4, 4, 4]], [0, 2, 4])
    assert shares.tolist() == [1, 0.75, 0]


def test_ninety_percent_of_runs_needs_46_seeds():
    assert np.isnan(stats.tolerance_interval(np.arange(45))).all()
    assert stats.tolerance_interval(np.arange(46)) == (0, 45)


@pytest.mark.parametrize("statistic", ["mean", "median", "iqm"])
@pytest.mark.parametrize("seeds", [2, 3, 4, 6, 10, 20])
def test_intervals_cover_with_few_seeds(seeds, statistic):
    samples = np.random.default_rng(0).normal(size=(1000, seeds))
    _, low, high = stats.bands([samples], statistic)
    assert np.mean((low <= 0) & (high >= 0)) >= 0.93


def test_a_paired_difference_of_three_seeds_is_at_least_students():
    first, second = [3.0, 5, 10], [1.0, 4, 4]
    student = scipy.stats.ttest_rel(first, second).confidence_interval()
    _, low, high = stats.paired_difference(first, second)
    assert low <= student.low + 1e-9 and high >= student.high - 1e-9


def test_six_wins_of_six_leave_room_for_doubt():
    value, low, high = stats.probability_of_improvement(
        np.arange(6) + 10, np.arange(6), paired=True
    )
    assert (value, high) == (1, 1) and 0.5 < low < 0.85


def test_a_matrix_is_runs_by_tasks_as_in_rliable():
    scores = np.array([[0, 1, 10], [0, 1, 10], [0, 7, 10], [4, 7, 10]])
    assert stats.estimate(scores, "median").value == 4  # of the tasks' means 1, 4 and 10
    assert stats.estimate(scores, "iqm").value == pytest.approx((1 + 1 + 4 + 7 + 7 + 10) / 6)


def test_plain_arrays_are_not_paired_unless_asked():
    apart, paired = (
        stats.probability_of_improvement(SKEWED + 0.1, SKEWED, paired=x) for x in (False, True)
    )
    assert apart.value == paired.value
    assert apart.high - apart.low > 3 * (paired.high - paired.low)
