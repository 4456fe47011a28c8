"""The compiled rule of the default table Zap: it counts transitions and seeks novel ones."""

from typing import Any, NamedTuple

import numpy as np

from zapq.classic.records import Random, State, Transition, Weights, best_action
from zapq.sa.compiled import inline, record

# Novelty is 1/visits, and this where there are none.
UNTRIED = 2.0
# What a step's distance takes off the appeal of a novel pair.
NOVELTY_DISCOUNT = 0.99
# A pair with more outcomes than this is judged by those that it showed last.
NOVELTY_OUTCOMES = 16


class Entries(NamedTuple):
    """An entry for each distinct transition, in a linked list for each pair. 0 ends a list."""

    link: np.ndarray
    pair: np.ndarray
    outcome: np.ndarray
    """2 · next state + terminated."""
    seen: np.ndarray
    reward_sum: np.ndarray
    reward_square_sum: np.ndarray


@record
class Counting(NamedTuple):
    """Counts transitions, and heads for the least tried pairs that it knows how to reach.

    A pair's novelty is 1/visits or, if that is more, the discounted novelty that it leads to.
    No reward enters it, so exploration works alike on every scale of reward.
    """

    weights: Weights
    """Q as last solved."""
    visits: np.ndarray
    heads: np.ndarray
    """Each pair's newest entry."""
    entries: Entries
    buckets: np.ndarray
    """A hash table that finds an entry by its pair and outcome: the first in each bucket."""
    same_bucket: np.ndarray
    """The next entry in each entry's bucket."""
    used: np.ndarray
    seeking_share: float
    seeking: np.ndarray
    """Whether each stream now follows novelty, and not Q."""
    novelty: np.ndarray
    state_novelty: np.ndarray
    chance: Random

    def fill_values(self, stream: int, state: State, q: np.ndarray) -> None:
        row = state.indices[0]
        for action in range(len(q)):
            if self.seeking[stream]:
                q[action] = self.novelty[row, action]
            elif self.visits[row, action]:
                q[action] = self.weights.theta[self.weights.slots[row, action]]
            else:
                q[action] = np.inf

    def learn(self, t: Transition, q: np.ndarray, epsilon: float) -> float:
        self.tally(t)
        if self.seeking_share:
            self.update_novelty(t.here, t.action)
            # A task with no episodes changes its mind about as often as its discount looks ahead.
            if t.ended or self.chance.random() < 1 - max(t.discount, NOVELTY_DISCOUNT):
                self.seeking[t.stream] = self.chance.random() < self.seeking_share
        return 0.0

    def tally(self, t: Transition) -> None:
        entries, row = self.entries, t.here.indices[0]
        outcome = 2 * t.there.indices[0] + (t.discount == 0)
        pair = row * self.heads.shape[1] + t.action
        bucket = _bucket(pair, outcome, len(self.buckets))
        entry = self.buckets[bucket]
        while entry and (entries.pair[entry] != pair or entries.outcome[entry] != outcome):
            entry = self.same_bucket[entry]
        if not entry:
            entry = self.used[0]
            self.used[0] += 1
            entries.link[entry], self.heads[row, t.action] = self.heads[row, t.action], entry
            self.same_bucket[entry], self.buckets[bucket] = self.buckets[bucket], entry
            entries.pair[entry], entries.outcome[entry] = pair, outcome
        self.visits[row, t.action] += 1
        entries.seen[entry] += 1
        entries.reward_sum[entry] += t.reward
        entries.reward_square_sum[entry] += t.reward * t.reward

    def update_novelty(self, state: State, action: int) -> None:
        entries, row = self.entries, state.indices[0]
        ahead, seen, outcomes, entry = 0.0, 0, 0, self.heads[row, action]
        while entry and outcomes < NOVELTY_OUTCOMES:
            if not entries.outcome[entry] & 1:
                ahead += entries.seen[entry] * self.state_novelty[entries.outcome[entry] >> 1]
            seen, outcomes, entry = seen + entries.seen[entry], outcomes + 1, entries.link[entry]
        self.novelty[row, action] = max(
            1 / self.visits[row, action], NOVELTY_DISCOUNT * ahead / seen
        )
        self.state_novelty[row] = self.novelty[row, best_action(self.novelty[row], state.legal)]


def blank_entries(room: int) -> Entries:
    return Entries(*(np.zeros(room, kind) for kind in 4 * [np.int64] + 2 * [np.float64]))


def link_entries(rule: Counting) -> None:
    """Build the hash table afresh from the entries."""
    entries = np.arange(1, rule.used[0])
    buckets = _bucket(rule.entries.pair[entries], rule.entries.outcome[entries], len(rule.buckets))
    order = np.argsort(buckets)
    entries, buckets = entries[order], buckets[order]
    first = np.diff(buckets, prepend=-1) > 0
    rule.buckets[buckets[first]] = entries[first]
    rule.same_bucket[entries] = np.roll(np.where(first, 0, entries), -1)


@inline
def _bucket(pair: Any, outcome: Any, buckets: int) -> Any:
    """`buckets` is a power of 2. The factors are odd, and small enough never to overflow."""
    return (pair * 2_654_435_761 + outcome * 40_503) >> 8 & (buckets - 1)
