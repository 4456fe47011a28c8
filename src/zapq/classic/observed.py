"""The Q that solves Q-learning's equation on the transitions and masks observed so far.

Q(x, u) = E[r + β max Q(x′, u′)], over the actions u′ that were legal on arriving in x′ and that
have been tried there. With no such action, x′ is worth 0.
"""

from collections import Counter

import numpy as np

from zapq.classic.policy import TransitionCounts
from zapq.mdp import MDP, solve

# A few observed transitions may well form an endless loop, whose undiscounted value is infinite.
HIGHEST_DISCOUNT = 1 - 1e-6


class MaskCounts:
    """The masks that a live env showed on arrival in each state.

    Attributes:
        usual: [S, A] the first that each state showed; all False until then.
        unusual: arrivals with any other, counted by state, action, next state and packed mask.
    """

    def __init__(self, states: int, actions: int) -> None:
        self.usual = np.zeros((states, actions), bool)
        self.unusual: Counter[tuple[int, int, int, bytes]] = Counter()

    def add(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        next_states: np.ndarray,
        masks: np.ndarray,
        going_on: np.ndarray,
    ) -> None:
        """Count one transition of each env."""
        for i in np.flatnonzero((self.usual[next_states] != masks).any(axis=1) & going_on):
            usual, mask = self.usual[next_states[i]], masks[i]
            if not usual.any():
                usual[:] = mask
            # A learner takes an arrival with no legal action for a termination.
            elif mask.any() and (usual != mask).any():
                transition = int(states[i]), int(actions[i]), int(next_states[i])
                self.unusual[*transition, np.packbits(mask).tobytes()] += 1

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The unusual arrivals: [K, 4] of state, action, next state and count, and [K, A] masks."""
        actions = self.usual.shape[1]
        rows = np.array([(*key[:3], n) for key, n in self.unusual.items()], np.int64).reshape(-1, 4)
        packed = np.frombuffer(b"".join(key[3] for key in self.unusual), np.uint8)
        masks = np.unpackbits(packed.reshape(-1, -(-actions // 8)), axis=1, count=actions)
        return rows, masks.view(bool)

    def state(self) -> dict[str, np.ndarray]:
        """Empty for an env that has no masks."""
        if not self.usual.any():
            return {}
        rows, masks = self.columns()
        return {"masks.usual": self.usual, "masks.arrivals": rows, "masks.unusual": masks}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        if "masks.usual" in state:
            self.usual[:] = state["masks.usual"]
            packed = map(bytes, np.packbits(state["masks.unusual"], axis=1))
            for row, mask in zip(state["masks.arrivals"].tolist(), packed, strict=True):
                self.unusual[row[0], row[1], row[2], mask] = row[3]


def solve_counts(counts: TransitionCounts, masks: MaskCounts, discount: float) -> np.ndarray:
    """[S, A] Q. A state never acted in has zeros.

    An action never tried gets a value just below the worst one tried in its state, so that it is
    never preferred.
    """
    q, discount = np.zeros(masks.usual.shape), min(discount, HIGHEST_DISCOUNT)
    if not len(counts.state):
        return q
    acted_in = np.bincount(counts.state, minlength=len(q)) > 0
    states = np.flatnonzero(acted_in)
    solved = _with_every_tried_action(counts, acted_in, q.shape[1], discount)
    tried, usual = solved > -np.inf, masks.usual[states]
    if masks.unusual or (tried & ~usual)[usual.any(axis=1)].any():
        start = np.full(q.shape, -np.inf)
        start[states] = solved
        solved = _within_masks(counts, masks, start, discount)[states]
    worst = solved.min(axis=1, where=tried, initial=np.inf, keepdims=True)
    # The margin survives float32, in which a policy may be exported.
    q[states] = np.where(tried, solved, worst - 1e-6 * np.abs(worst) - 1e-30)
    return q


def _with_every_tried_action(
    counts: TransitionCounts, acted_in: np.ndarray, actions: int, discount: float
) -> np.ndarray:
    """Q of the states acted in, were all their tried actions always legal; -inf for the rest."""
    number = np.maximum(np.cumsum(acted_in) - 1, 0)
    source = number[counts.state]
    model = MDP.from_transitions(
        source,
        counts.action,
        number[counts.next_state],
        _shares(source * actions + counts.action, counts.seen),
        counts.reward_sum / counts.seen,
        counts.terminated | ~acted_in[counts.next_state],
        n_states=number[-1] + 1,
        n_actions=actions,
    )
    return np.where(model.available, solve(model, discount).q, -np.inf)


def _within_masks(
    counts: TransitionCounts, masks: MaskCounts, q: np.ndarray, discount: float
) -> np.ndarray:
    """Policy iteration from `q`, which is -inf where untried, for a policy that sees the mask.

    An offer is a state with a mask. Choosing an action for each offer leaves a chain over pairs.
    """
    states, actions = q.shape
    unusual, unusual_masks = masks.columns()
    offer_state = np.append(np.arange(states), unusual[:, 2])
    legal = np.vstack([masks.usual, unusual_masks]) & (q > -np.inf)[offer_state]

    # Each unusual arrival is split off from the counted transition that includes it.
    pairs, source = np.unique(counts.state * actions + counts.action, return_inverse=True)
    keys = (source * states + counts.next_state) * 2 + counts.terminated
    unusual_source = np.searchsorted(pairs, unusual[:, 0] * actions + unusual[:, 1])
    order = np.argsort(keys)
    whole = order[np.searchsorted(keys[order], (unusual_source * states + unusual[:, 2]) * 2)]
    seen = np.append(counts.seen - np.bincount(whole, unusual[:, 3], len(keys)), unusual[:, 3])
    entry = np.append(np.arange(len(keys)), whole)
    offer = np.append(counts.next_state, states + np.arange(len(unusual)))
    source, rewards = source[entry], (counts.reward_sum / counts.seen)[entry]
    chances, ends = _shares(source, seen), counts.terminated[entry] | ~legal.any(axis=1)[offer]

    def best_pairs() -> np.ndarray:
        # Ranks, since there may be an offer for every step and they take a quarter of the room.
        ranks = (1 + q.argsort(axis=1).argsort(axis=1)).astype(np.uint16)
        best = offer_state * actions + (ranks[offer_state] * legal).argmax(axis=1)
        return np.where(ends, 0, np.searchsorted(pairs, best[offer]))

    target = best_pairs()
    while True:
        chain = MDP.from_transitions(source, 0, target, chances, rewards, ends, n_states=len(pairs))
        solution = solve(chain, discount)
        q.flat[pairs] = solution.values
        best = best_pairs()
        better = solution.values[best] > solution.values[target] + 2 * solution.error_bound
        if not better.any():
            return q
        target = np.where(better, best, target)


def _shares(group: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return seen / np.bincount(group, seen)[group]
