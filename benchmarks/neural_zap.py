"""Steps and CPU seconds until a task's threshold is confirmed, and the score that follows.

python benchmarks/neural_zap.py zap|fresh|last-layer [--env ID] [--seeds S ...] [--max-steps N]

zap: `neural-zap` beside the same network under Adam.
fresh: the networks without replay beside `dqn`.
last-layer: `fast` with and without Zap on its head, which only this script offers.
"""

import argparse
from dataclasses import dataclass
from time import process_time

import numpy as np
import torch

import zapq
from zapq.deep import DeepConfig
from zapq.deep.learner import Learner
from zapq.deep.zap_config import NeuralZapConfig
from zapq.deep.zap_learner import MatrixGain
from zapq.presets import PRESETS
from zapq.settings import setting


class LastLayerZap(Learner):
    """After Adam's updates, Zap steps the dueling head, which is linear in its weights."""

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.head_weights = self.weights[self.descend._torso_size :].numpy()
        self.gain = MatrixGain(len(self.head_weights), NeuralZapConfig(refresh=2_000))
        self.gain.learning_rate.fill_(config.zap_rate)
        if not config.adam_on_head:
            in_torso = len(list(self.online.torso.parameters()))
            del self.descend._trained[in_torso:], self.descend._gradient_parts[in_torso:]

    def learn(self, block):
        lesson = super().learn(block)
        with torch.no_grad():
            here, there = map(self.online.features, (block.observation, block.next_observation))
            q, next_q = self.online.head(here), self.online.head(there)
        traces = head_gradients(here, block.action, q.shape[1])
        next_gradients = head_gradients(there, next_q.argmax(1), q.shape[1])
        slopes = block.discount.numpy()[:, None] * next_gradients - traces
        errors = (block.reward / self.online.value_scale).numpy() + slopes @ self.head_weights
        self.head_weights += self.gain.change(traces, errors, slopes)
        return lesson


def head_gradients(features, action, actions):
    """∇(V + A − mean A), laid out as the advantage layer and then the value layer."""
    x, share = features.numpy(), np.eye(actions)[action.numpy()] - 1 / actions
    advantage = np.einsum("ba,bf->baf", share, x).reshape(len(x), -1)
    return np.hstack([advantage, share, x, np.ones((len(x), 1))])


@dataclass(frozen=True, kw_only=True)
class LastLayerConfig(DeepConfig):
    zap_rate: float = setting(0.03, "share of a Newton step")
    adam_on_head: bool = setting(True, "Adam moves the head as well")

    def make_learner(self, spaces):
        return LastLayerZap(self, spaces)


def contenders(comparison):
    if comparison == "fresh":
        names = "monte-carlo", "sarsa", "q-learning", "dqn"
        return {name: PRESETS[name].vector for name in names}
    if comparison == "zap":
        zap = PRESETS["neural-zap"].vector
        return {"neural-zap": zap, "Adam": zap.under_adam().but(learning_rate=0.01)}
    fast = PRESETS["fast"].vector.but(dueling=True, head_hidden=0)
    return {
        "fast": fast,
        "Zap and Adam": LastLayerConfig(**vars(fast)),
        "Zap alone": LastLayerConfig(**vars(fast), adam_on_head=False),
    }


def measure(env, config, seed, max_steps):
    began = process_time()
    run = zapq.train(env, config, seed=seed, max_steps=max_steps, progress=False)
    return run.rows[-1]["steps"], process_time() - began, run.evaluation.mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=["zap", "fresh", "last-layer"])
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--max-steps", type=int, default=1_000_000)
    arguments = parser.parse_args()

    first = None
    for name, config in contenders(arguments.comparison).items():
        zapq.train(arguments.env, config, steps=1_100, final_episodes=0)  # Pays for the imports.
        runs = [measure(arguments.env, config, s, arguments.max_steps) for s in arguments.seeds]
        steps, seconds, _ = np.median(runs, axis=0)
        first = first or (steps, seconds)
        print(
            f"{name:13}median {steps:9,.0f} steps ({steps / first[0]:.1f}×)"
            f"{seconds:6.1f} s ({seconds / first[1]:.1f}×)   "
            + "  ".join(f"{score:.0f} at {taken / 1e3:.0f}k" for taken, _, score in runs),
            flush=True,
        )


if __name__ == "__main__":
    main()
