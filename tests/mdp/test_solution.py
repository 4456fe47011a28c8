"""A solution in the model's own labels."""

import pandas as pd
import pytest

import zapq
from zapq.errors import UsageError
from zapq.mdp import evaluate_policy, gridworld
from zapq.offline import read_model

# At discount 1/2, fixing costs 2 from new and 4 from worn. Running on costs 5 and 10.
ROWS = [["new", "run", "worn", 1, 0], ["worn", "run", "worn", 1, 5], ["worn", "fix", "new", 1, 3]]
FRAME = pd.DataFrame(ROWS, columns=["state", "action", "next_state", "probability", "cost"])


@pytest.fixture(scope="module")
def machine():
    return read_model(FRAME)


def test_the_table_and_the_summary_are_in_labels_and_costs(machine):
    solution = zapq.solve(machine, 0.5)
    assert solution.table.drop(columns="q").to_numpy().tolist() == [
        ["new", "run", True],
        ["worn", "fix", True],
        ["worn", "run", False],
    ]
    assert solution.table.q.tolist() == pytest.approx([2, 4, 7])
    assert "Mean cost over all states: 3 " in str(solution)
    assert str(solution).splitlines()[-1].split() == ["worn", "fix", "4"]


def test_a_gridworld_draws_any_policy_that_acts():
    class Rightwards:
        def act(self, state, mask):
            return 1 if state else 2

    assert gridworld("S.G").draw(Rightwards()) == "↓→G"


def test_a_state_column_gives_way_to_a_result_of_the_same_name():
    frame = FRAME.assign(q="x", next_q="x")
    table = zapq.solve(read_model(frame, state=["state", "q"]), 0.5).table
    assert table.state_q.tolist() == ["x"] * 3
    assert table.q.tolist() == pytest.approx([2, 4, 7])


def test_a_policy_may_be_given_by_its_labels(machine):
    table = evaluate_policy(machine, {"worn": "run", "new": "run"}, 0.5).table
    assert table.q.tolist() == pytest.approx([5, 5.5, 10])
    assert table.probability.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"new": "run"}, "no action for state 'worn'"),
        ({"new": "run", "worn": "fox"}, "Did you mean fix"),
        ({"new": "fix", "worn": "fix"}, "state 'new', action 'fix', which is unavailable"),
    ],
)
def test_a_faulty_policy_is_refused_by_its_labels(machine, policy, message):
    with pytest.raises(UsageError, match=message):
        evaluate_policy(machine, policy, 0.5)
