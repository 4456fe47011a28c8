"""The Markov chain that a policy makes of a model, and what it does in the long run."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import bicgstab, splu

from zapq.errors import UsageError
from zapq.mdp import MDP

# A chain that mixes fast fills its LU factors, but needs few iterations; a slow one the reverse.
_ALWAYS_FACTORISED_STATES = 1_000
_MOST_ITERATIONS = 100


def policy_chain(mdp: MDP, policy: ArrayLike) -> MDP:
    """The model with one action, which is to follow `policy`."""
    chances = legal_policy(mdp, policy).ravel()[mdp.pair] * mdp.probability
    return MDP.from_transitions(
        mdp.pair // mdp.n_actions,
        np.zeros_like(mdp.pair),
        mdp.next_state,
        chances,
        mdp.reward,
        mdp.terminated,
        n_states=mdp.n_states,
        n_actions=1,
        terminal=~mdp.available.any(axis=1),
        start=mdp.start,
        time_limit=mdp.time_limit,
        state_labels=mdp.state_labels,
    )


def policy_table(policy: Any, shape: tuple[int | None, int]) -> np.ndarray:
    """[S, A] probabilities from those, or from [S] actions, of which -1 stands for none."""
    table = np.asarray(policy)
    if table.shape == shape[:1] and np.isin(table, np.arange(-1, shape[1])).all():
        return (table[:, None] == np.arange(shape[1])).astype(float)
    if table.shape == shape and table.dtype.kind in "fiub" and (table >= 0).all():
        sums = table.sum(axis=1)
        if (np.isclose(sums, 1) | (sums == 0)).all():
            return table.astype(float)
    raise UsageError(
        f"A policy must be an action number below {shape[1]} for each of the {shape[0]} states, "
        f"or a row of probabilities that sum to 1 for each."
    )


def legal_policy(mdp: MDP, policy: ArrayLike) -> np.ndarray:
    table = policy_table(policy, mdp.available.shape) * mdp.available
    for state in np.flatnonzero(mdp.available.any(axis=1) & ~np.isclose(table.sum(axis=1), 1))[:1]:
        raise UsageError(
            f"The policy must keep to the available actions in {mdp.name_state(state)}."
        )
    return table


class LongRun:
    """Sums and averages along a model with one action, as its episodes follow one another.

    Attributes:
        going_on: [S, S] the transitions that do not end an episode.
    """

    def __init__(self, chain: MDP) -> None:
        self.chain = chain
        self.going_on = sparse.csr_array(chain.continuation())

    @cached_property
    def shares(self) -> np.ndarray:
        """[S] the share of steps taken from each state."""
        if self.chain.time_limit:
            return self.traces(np.ones((self.chain.n_states, 1)), 0.0)[:, 0]
        anchor = np.zeros(self._balance.shape[0])
        anchor[-1] = 1
        shares = np.zeros(self.chain.n_states)
        shares[self.chain.reachable] = np.maximum(_solved(self._balance, anchor, True)[:-1], 0)
        return shares / shares.sum()

    def chance_of_time_limit(self) -> float:
        """The share of episodes that a time limit cuts."""
        if not self.chain.time_limit:
            return 0.0
        present, backward = self.chain.start, self.going_on.T
        for _ in range(self.chain.time_limit):
            present = backward @ present
        return float(present.sum())

    def traces(self, psi: np.ndarray, fading: float) -> np.ndarray:
        """[S, d]: E[ζ 1{X = x}], where ζ ← fading · ζ + ψ(X) within an episode."""
        if not self.chain.time_limit:
            return self.faded_sums(self.shares[:, None] * psi, fading, backward=True)
        backward, present = sparse.csr_array(self.going_on.T), self.chain.start
        trace, total, steps = np.zeros(psi.shape), np.zeros(psi.shape), 0.0
        for _ in range(self.chain.time_limit):
            trace = fading * (backward @ trace) + present[:, None] * psi
            total, steps, present = total + trace, steps + present.sum(), backward @ present
        return total / steps

    def faded_sums(self, terms: np.ndarray, fading: float, backward: bool = False) -> np.ndarray:
        """From each state, the mean of Σ fadingᵗ · terms[Xₜ] to the end of the episode."""
        if not fading:
            return terms
        identity = sparse.eye_array(self.chain.n_states)
        return _solved(identity - fading * self.going_on, terms, backward)

    def endless_sums(self, terms: np.ndarray) -> np.ndarray:
        """The same over all episodes without fading, up to a constant, for terms that average 0."""
        reachable, sums = self.chain.reachable, np.zeros(terms.shape)
        at_restart = np.zeros((1, terms.shape[1]))
        sums[reachable] = _solved(self._balance, np.vstack([terms[reachable], at_restart]))[:-1]
        return sums

    @cached_property
    def _balance(self) -> sparse.csc_array:
        """I − P with ones added to the last column, which makes it invertible.

        P covers the reachable states and one more, between episodes, which keeps it sparse.
        """
        chain, reachable = self.chain, np.flatnonzero(self.chain.reachable)
        ending = np.bincount(chain.pair, chain.probability * chain.terminated, chain.n_states)
        moves = sparse.block_array(
            [
                [self.going_on[reachable][:, reachable], sparse.csr_array(ending[reachable, None])],
                [sparse.csr_array(chain.start[None, reachable]), None],
            ],
            format="csr",
        )
        moves.eliminate_zeros()
        count, classes = connected_components(moves, connection="strong")
        source, target = (classes[states] for states in moves.nonzero())
        if count - len(np.unique(source[source != target])) > 1:
            raise UsageError(
                "Under this policy the model has separate sets of states that never reach each "
                "other, so no one stationary distribution. Give it a single start state or a "
                "time_limit."
            )
        size = len(reachable) + 1
        ones = sparse.csr_array((np.ones(size), (np.arange(size), np.full(size, size - 1))))
        return sparse.csc_array(sparse.eye_array(size) - moves + ones)


def _solved(matrix: sparse.sparray, target: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The x with matrix x = target, or matrixᵀ x = target, for a vector or for each column."""
    if len(target) > _ALWAYS_FACTORISED_STATES:
        operator, columns = sparse.csr_array(matrix.T if transposed else matrix), []
        for column in target.reshape(len(target), -1).T:
            norm = np.linalg.norm(column) or 1.0
            # A start with no zeros keeps the iteration from breaking down on a sparse target.
            start = np.cos(np.arange(len(column))) / len(column)
            x, _ = bicgstab(operator, column / norm, start, rtol=1e-13, maxiter=_MOST_ITERATIONS)
            if not np.linalg.norm(operator @ x - column / norm) < 1e-11:
                break
            columns.append(norm * x)
        else:
            return np.column_stack(columns).reshape(target.shape)
    try:
        return splu(sparse.csc_array(matrix)).solve(target, "T" if transposed else "N")
    except RuntimeError:
        raise UsageError(
            "Some episodes never end under this policy: discount or trace_decay must be below 1."
        ) from None
