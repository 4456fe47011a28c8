"""Fits with features, against tables and against a problem solved on paper."""

import numpy as np
import pandas as pd
import pytest

import zapq
from zapq.classic.features import OneHot, Tiles
from zapq.errors import UsageError
from zapq.offline.linear import equation


def offers(rows, seed):
    """Take a uniform offer x, or 1/2 instead. The mean best reward is 5/8 a step."""
    random = np.random.default_rng(seed)
    x, take = random.random(rows), random.integers(2, size=rows)
    reward = np.where(take, x, 0.5) + 0.3 * random.normal(size=rows)
    return pd.DataFrame(
        {"state": x, "action": take, "reward": reward, "next_state": random.random(rows)}
    )


def true_q(table):
    return np.where(table.action, table.state, 0.5) + 0.8 * 0.625 / 0.2


@pytest.mark.parametrize("features", ["fourier", "radial", "tiles"])
def test_named_features_find_the_threshold(features):
    table = zapq.fit(offers(10_000, 0), 0.8, features=features).at([0.2, 0.8])
    assert table.best.tolist() == [True, False, False, True]
    assert table.distinguishable.all()
    np.testing.assert_allclose(table.q, true_q(table), atol=0.15)


def test_sandwich_errors_match_the_spread_over_logs():
    tables = [
        zapq.fit(offers(1000, seed), 0.8, features=lambda x: [1, x[0]]).at([0.1, 0.9])
        for seed in range(50)
    ]
    scores = [(table.q - true_q(table)) / table.standard_error for table in tables]
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.25)


def test_dependent_features_leave_no_rounding_in_the_intervals():
    # Tilings overlap, and some of so few rows lead to tiles that were never visited.
    random = np.random.default_rng(0)
    columns = ["state_0", "state_1", "next_state_0", "next_state_1", "reward"]
    frame = pd.DataFrame(random.random((600, 5)), columns=columns).assign(action=np.arange(600) % 3)
    plain, scaled = (
        zapq.fit(frame.assign(reward=c * frame.reward), 0.8, features="tiles", resolution=3).table
        for c in (1, 3)
    )
    assert plain.standard_error.min() > 0.01
    np.testing.assert_allclose(scaled.standard_error, 3 * plain.standard_error, rtol=1e-5)


def test_sparse_features_give_the_same_as_their_dense_form():
    tiles = Tiles(0, 1, 3)
    tables = [
        zapq.fit(offers(500, 0), 0.8, features=features).table
        for features in (tiles, lambda x: tiles(x[None])[0])
    ]
    pd.testing.assert_frame_equal(*tables)


def test_one_hot_features_give_the_table():
    frame = offers(20_000, 0).eval("state = state // 0.25").eval("next_state = next_state // 0.25")
    frame = frame[(frame.state < 3) | (frame.action == 0)].assign(reward=frame.reward - 2)
    table, linear = (zapq.fit(frame, 0.8, features=f).table for f in (None, OneHot(0, 3)))
    columns = ["state", "action", "q", "visits", "best"]
    pd.testing.assert_frame_equal(linear[columns], table[columns], check_dtype=False)
    np.testing.assert_allclose(linear.standard_error, table.standard_error, rtol=0.15)


def test_repeating_an_episodes_rows_adds_no_certainty():
    frame = offers(1000, 0).assign(episode=np.arange(1000))
    once, often = (
        zapq.fit(pd.concat([frame] * times), 0.8, features="fourier").at([0.5]) for times in (1, 4)
    )
    np.testing.assert_allclose(often.standard_error, once.standard_error, rtol=0.02)


def test_a_log_too_large_to_keep_features_for_gives_the_same(monkeypatch):
    kept = zapq.fit(offers(2000, 0), 0.8, features="fourier").table
    monkeypatch.setattr(equation, "_KEPT_ENTRIES", 0)
    monkeypatch.setattr(equation, "CHUNK_ENTRIES", 1000)
    pd.testing.assert_frame_equal(zapq.fit(offers(2000, 0), 0.8, features="fourier").table, kept)


def test_sequences_and_ends_work_with_features(tmp_path):
    rows = ["episode;state;action;cost;terminated", "1;0,5;go;0;0", "1;1,5;go;4;1", "2;0,5;go;0;0"]
    (path := tmp_path / "log.csv").write_text("\n".join(rows))
    result = zapq.fit(path, 0.5, features=lambda x: [1, x[0]])
    assert result.table.q.tolist() == pytest.approx([2, 4])
    assert "1 cut-off row" in result.notes[1]


def test_mistakes_with_features_are_named():
    frame = offers(100, 0)
    with pytest.raises(UsageError, match=r"row 0, column 'state'.*'low'"):
        zapq.fit(frame.assign(state="low"), 0.8, features="fourier")
    with pytest.raises(UsageError, match="Did you mean fourier"):
        zapq.fit(frame, 0.8, features="fourir")
    with pytest.raises(UsageError, match="limit of 4,096 weights"):
        zapq.fit(frame, 0.8, features="tiles", resolution=1000)
