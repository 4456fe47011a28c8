"""The model that a log's counts imply. Its optimal Q solves Q-learning's equation on the log."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from zapq.errors import UsageError
from zapq.mdp import MDP, Solution, solve
from zapq.offline.chain import Chain
from zapq.offline.counts import Counts

MAX_PAIRS = 20_000_000
_TRUSTED_VISITS = 20


class Empirical:
    """Counts laid out as [S, K]: the actions seen in each state fill its first slots.

    A state is `unknown` if the log goes on to it but never acts there. It has one slot, which pays
    its whole assumed value and ends. The last state stands for wherever a cut-off row led.
    """

    def __init__(self, counts: Counts, discount: float) -> None:
        self.counts, self.discount = counts, discount
        self.n_states = len(counts.states) + 1
        n_actions = len(counts.actions)
        group_pair, pairs = pd.factorize(counts.state * n_actions + counts.action, sort=True)
        self.state, self.action = np.divmod(pairs, n_actions)
        """The state and action of each pair seen, in sorted order."""
        self.slot = np.arange(len(pairs)) - np.searchsorted(self.state, self.state)
        self.shape = self.n_states, int(self.slot.max()) + 1
        if self.n_states * self.shape[1] > MAX_PAIRS:
            raise UsageError(
                f"{self.n_states - 1:,} states with up to {self.shape[1]:,} actions each exceed "
                f"the limit of {MAX_PAIRS:,} pairs. Group the actions or the states."
            )
        self._pair = (self.state * self.shape[1] + self.slot)[group_pair]
        self.visits = self._total(counts.count)
        self.seen = self.visits > 0
        self.reward = self._total(counts.count * counts.reward) / np.maximum(self.visits, 1)

        # A cut-off row shows that the episode went on, but not where. Dropping it would overstate
        # the chance of ending, so it is shared among the pair's rows that did go on.
        self.cut_off = (counts.next_state < 0) & ~counts.terminated
        goes_on = ~self.cut_off & ~counts.terminated
        onward = self._total(counts.count * goes_on).ravel()[self._pair]
        shared = self._total(counts.count * self.cut_off).ravel()[self._pair]
        self._complete = ~self.cut_off | (onward == 0)
        weight = counts.count * self._complete * (1 + goes_on * shared / np.maximum(onward, 1))
        self._probability = weight / self.visits.ravel()[self._pair]
        self._next = np.where(counts.next_state < 0, self.n_states - 1, counts.next_state)

        self.unknown = np.zeros(self.n_states, dtype=bool)
        self.unknown[self._next[self._complete & ~counts.terminated]] = True
        self.unknown &= ~self.seen[:, 0]

    def _total(self, values: np.ndarray) -> np.ndarray:
        """[S, K] sums of a value per group."""
        return np.bincount(self._pair, values, self.n_states * self.shape[1]).reshape(self.shape)

    @cached_property
    def continuation(self) -> sparse.csr_array:
        """[S·K, S]: the chance of going on from each slot in each state."""
        chance = self._probability * ~self.counts.terminated
        matrix = sparse.csr_array(
            (chance, (self._pair, self._next)), shape=(self.seen.size, self.n_states)
        )
        matrix.eliminate_zeros()
        return matrix

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """[S, K, ...]: the discounted mean of `values` [S, ...] over each slot's next states."""
        return (self.continuation @ (self.discount * values)).reshape(self.shape + values.shape[1:])

    def chain(self, policy: np.ndarray) -> Chain:
        """The chain of states under `policy`, [S, K] probabilities."""
        taken = np.flatnonzero(policy)
        mix = sparse.csr_array(
            (policy.ravel()[taken], (taken // self.shape[1], taken)), (self.n_states, policy.size)
        )
        if self.discount < 1:
            return Chain(mix @ self.continuation, self.discount)
        chain = Chain(mix @ self.continuation, 1 - 1e-12)
        if chain.solve(np.ones(self.n_states)).max() > 1e9:
            raise UsageError(
                "Some episodes in this log can go on for ever. Use a discount below 1, or name "
                "final states with --terminal."
            )
        return chain

    @cached_property
    def unknown_value(self) -> tuple[float, float, float]:
        """The least, the assumed and the greatest value of whatever the log has not seen.

        The bounds earn the worst or the best mean reward for ever, or end at once. The assumed
        value earns the log's mean reward, and ends as often as the log's rows do.
        """
        if self.discount == 1:
            raise UsageError(
                "With discount 1 there is no bound on the value of states and actions that the log "
                "does not cover. Use a discount below 1, or name final states with --terminal."
            )
        counts, rewards = self.counts, self.reward[self.seen]
        least, most = (min(rewards.min(), 0), max(rewards.max(), 0)) if rewards.any() else (-1, 1)
        going_on = np.average(~counts.terminated, weights=counts.count)
        assumed = np.average(counts.reward, weights=counts.count) / (1 - self.discount * going_on)
        return least / (1 - self.discount), assumed, most / (1 - self.discount)

    def solve(self, unknown_value: float) -> Solution:
        """Its `q` is [S, K], -inf in slots that were never seen, and its `policy` holds slots."""
        idle = np.flatnonzero(~self.seen[:, 0])
        zeros = np.zeros_like(idle)
        model = MDP.from_transitions(
            np.append(self._pair // self.shape[1], idle),
            np.append(self._pair % self.shape[1], zeros),
            np.append(self._next, np.full_like(idle, self.n_states - 1)),
            np.append(self._probability, zeros + 1),
            np.append(self.reward.ravel()[self._pair], unknown_value * self.unknown[idle]),
            np.append(self.counts.terminated, zeros == 0),
            n_states=self.n_states,
            n_actions=self.shape[1],
        )
        return solve(model, self.discount)

    def target_scatter(self, values: np.ndarray, other: np.ndarray) -> np.ndarray:
        """[S, K] sums of products of the deviations of r + βV(s′), for two functions V."""
        counts = self.counts
        weight = counts.count * self._complete
        rows = np.maximum(self._total(weight), 1)
        deviations = []
        for value in (values, other):
            target = counts.reward + self.discount * value[self._next] * ~counts.terminated
            deviations.append(target - (self._total(weight * target) / rows).ravel()[self._pair])
        scatter = counts.reward_scatter * self._complete
        return self._total(scatter + weight * deviations[0] * deviations[1])

    def noise(self, values: np.ndarray) -> np.ndarray:
        """[S, K] variance of each slot's mean of r + βV(s′); 0 where it was never seen.

        A few visits can agree by luck, so each slot gets one imagined visit that differs from them
        as much as the log suggests one might. That visit fades once the slot has shown a spread of
        its own over some dozens of visits.
        """
        counts = self.counts
        rows = np.maximum(self._total(counts.count * self._complete), 1)
        scatter = self.target_scatter(values, values)
        mean_reward = np.average(counts.reward, weights=counts.count)
        any_reward = (
            counts.reward_scatter.sum() + counts.count @ (counts.reward - mean_reward) ** 2
        ) / counts.count.sum()
        if any_reward <= (1e-12 * mean_reward) ** 2:
            any_reward = mean_reward**2 or 1.0
        future = self.discount * values[self._next] * ~counts.terminated
        any_future = np.cov(future, aweights=counts.count, ddof=0)
        usual = scatter.sum() / max((rows - 1).sum(), 1)
        imagined = usual + any_future + any_reward / rows
        varied = scatter > 1e-9 * (rows * self.reward**2 + imagined)
        imagined /= 1 + varied * (rows / _TRUSTED_VISITS) ** 2
        return self.seen * (scatter / np.maximum(rows - 1, 1) + imagined / rows) / rows
