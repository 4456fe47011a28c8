import tracemalloc

import numpy as np
import pytest
from scipy import stats

from zapq.report.statistics import Bootstrap, mean_with_interval


def bootstrap(games, seed=0, resamples=20_000):
    """The resamples of a list of each game's scores, and those scores in a row."""
    sizes = [len(scores) for scores in games]
    return Bootstrap(sizes, np.random.default_rng(seed), resamples), np.concatenate(games) * 1.0


def test_aggregates_on_paper():
    # Means 1, 3, 20 and 500. The median of all runs would be 7 and their mean 131.
    sample, scores = bootstrap([[0, 2], [2, 4], [10, 30], [100, 900]])
    assert sample.median(scores).value == pytest.approx(11.5)
    assert sample.interquartile_mean(scores).value == pytest.approx((2 + 4 + 10 + 30) / 4)
    assert sample.optimality_gap(scores, 10).value == pytest.approx((10 + 8 + 8 + 6) / 8)
    above = sample.profile(scores, np.array([-1, 2, 900])).value
    assert above == pytest.approx([1, 5 / 8, 0])


def test_improvement_compares_within_games_and_halves_ties():
    x, y = bootstrap([[1, 3], [50, 60]]), bootstrap([[1, 2], [70]], seed=1)
    assert x[0].improvement(x[1], *y).value == pytest.approx(((0.5 + 0 + 1 + 1) / 4 + 0) / 2)


def test_a_game_with_more_seeds_weighs_no_more():
    sample, scores = bootstrap([[0] * 7, [8]])
    assert sample.interquartile_mean(scores).value == pytest.approx(4)
    assert sample.optimality_gap(scores, 8).value == pytest.approx(4)
    assert sample.profile(scores, np.array([1])).value == pytest.approx([0.5])


def test_seeds_are_redrawn_within_games_only():
    sample, scores = bootstrap([[1, 1, 1], [5, 5], [90, 90]])
    assert sample.median(scores) == pytest.approx((5, 5, 5))


def test_one_seed_a_game_gives_no_interval():
    one, several = bootstrap([[1], [2]]), bootstrap([[0, 3], [0, 3]])
    assert np.isnan(one[0].median(one[1])[1:]).all()
    assert np.isnan(one[0].improvement(one[1], *several)[1:]).all()
    assert np.isnan(several[0].improvement(several[1], *one)[1:]).all()


@pytest.mark.parametrize(("games", "seeds"), [(7, 3), (10, 5)])
def test_values_and_intervals_match_a_naive_bootstrap(games, seeds):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(0, 1, (games, 1)) * rng.lognormal(0, 0.5, (2, games, seeds))

    def redrawn(scores):
        picks = rng.integers(seeds, size=(20_000, games, seeds))
        return np.concatenate([scores[None], np.take_along_axis(scores[None], picks, axis=2)])

    xs, ys = redrawn(x), redrawn(y)
    sample, scores = bootstrap(x)
    for estimate, draws in [
        (sample.median(scores), np.median(xs.mean(axis=2), axis=1)),
        (sample.interquartile_mean(scores), stats.trim_mean(xs.reshape(len(xs), -1), 0.25, axis=1)),
        (sample.optimality_gap(scores, 1), 1 - np.minimum(xs, 1).mean(axis=(1, 2))),
        (
            sample.improvement(scores, *bootstrap(y, seed=1)),
            (xs[..., None] > ys[..., None, :]).mean(axis=(1, 2, 3)),
        ),
    ]:
        low, high = np.percentile(draws[1:], [2.5, 97.5])
        assert estimate.value == pytest.approx(draws[0])
        # A 90% interval would miss by 8% of the width.
        assert estimate[1:] == pytest.approx((low, high), abs=0.05 * (high - low))


def test_memory_is_a_byte_for_each_run_and_resample():
    tracemalloc.start()
    sample, scores = bootstrap(np.arange(1_000).reshape(50, 20), resamples=10_000)
    kept = [sample.profile(scores, np.arange(80)) for _ in range(5)]
    sample.interquartile_mean(scores)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept[0].value[9] == pytest.approx(0.99)
    assert held < 11e6
    assert peak < 50e6


def test_student_interval():
    # The standard error of 1, 2, 3 is 1/√3, and Student's t for 2 degrees of freedom 4.303.
    assert mean_with_interval([1, 2, 3]) == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    assert np.isnan(mean_with_interval([7])[1:]).all()
