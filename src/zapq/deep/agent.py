"""The one deep agent: act, store, sample, update, sync."""

import math
from contextlib import ExitStack
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from zapq.deep import hardware
from zapq.deep.acceleration import accelerate
from zapq.deep.config import DeepConfig
from zapq.deep.policy import NetworkPolicy, load_arrays, module_arrays
from zapq.deep.return_scale import ReturnScale
from zapq.envs import Envs, Episodes, Task
from zapq.errors import TrainingError
from zapq.exploration import RepeatedExploration, greedy
from zapq.replay import Proportional, RankBased, Replay, Sampler, Transitions
from zapq.replay.frames import upload
from zapq.replay.samplers import Fresh
from zapq.seeding import stream
from zapq.state import State

_UPKEEP_EVERY_UPDATES = 100
# Larger blocks of images would fall out of a CPU's cache.
_BLOCK_IMAGES_ON_CPU = 256
_BLOCK_SAMPLES = 4096

Lesson = tuple[np.ndarray, Tensor, Tensor]
"""A block of updates that may still be running: its transitions' numbers, losses and errors."""


class DeepAgent:
    envs: Envs
    _unplayed: np.ndarray | None

    def __init__(self, config: DeepConfig, task: Task) -> None:
        self.config = config
        self.steps = self.updates = 0
        self._spaces = task.spaces
        self._rng = stream(config.seed, "agent")
        self._exploration = RepeatedExploration(config.envs, config.longest_hold, self._rng)
        spread = config.epsilon_spread * (config.envs > 1)
        self._epsilon_powers = np.linspace(1 - spread, 1 + spread, config.envs)
        self._returns = ReturnScale(config.envs, config.discount, _largest_value(config))
        self._upkeep_at = 0
        self._loss_sum, self._loss_count = 0.0, 0
        cramped = config.device == "cpu" and bool(task.spaces.observations.images)
        if cramped:
            hardware.keep_freed_memory()
        with ExitStack() as stack:
            stack.enter_context(hardware.torch_scope(config))
            self.learner = config.make_learner(task.spaces)
            self._device = self.learner.device
            if self.learner.uses_kernels:
                from zapq.deep.kernels import pytorchs_threads

                hardware.keep_freed_memory()
                stack.enter_context(pytorchs_threads())
            self._preferences, self._learn_block = accelerate(self.learner)
            self._last_good = self._weights_to_confirm = self.learner.snapshot()
            self.replay = _make_replay(config, task, self._device)
            self.envs = config.open_envs(task)
            self._scope = stack.pop_all()
        block_samples = _BLOCK_IMAGES_ON_CPU if cramped else _BLOCK_SAMPLES
        self._block_updates = max(1, block_samples // config.batch_size)
        if config.compile and config.sampler == "fresh":
            self._block_updates = 1  # Its blocks vary, and each size would be compiled.
        self.begin_episodes()

    def advance(self, steps: int) -> Episodes:
        envs, config = self.envs, self.config
        # If an env raises, the checkpoint keeps these actions and a resumed run tries them again.
        actions = self._unplayed = self._act() if self._unplayed is None else self._unplayed
        envs.send(actions)
        lesson = self._learn() if config.overlap else None
        try:
            step = envs.recv()
        finally:
            self._review(lesson)
        self._unplayed = None

        self.replay.add(actions, step, envs.observation, envs.mask)
        self._exploration.release(step.boundary)
        if config.scale_rewards:
            self._returns.see(step)
        self.steps += envs.count
        if not config.overlap:
            self._review(self._learn())
        if not config.target_rate and self.steps % config.target_every < envs.count:
            self.learner.follow(self.learner.target)
        if not (config.epsilon_spread and len(step.episodes.returns)):
            return step.episodes
        # The envs that explore most end the most episodes, and would hide all progress.
        typical = self._epsilon_powers[step.boundary] >= 1
        return Episodes(*(column[typical] for column in step.episodes))

    @property
    def compile_seconds(self) -> float:
        return self._preferences.compile_seconds + self._learn_block.compile_seconds

    def begin_episodes(self) -> None:
        self._unplayed = None
        self.replay.begin(self.envs.observation, self.envs.mask)
        self._exploration.release(np.ones(self.envs.count, bool))
        self._returns.begin_episodes()

    def policy(self) -> NetworkPolicy:
        network = self.learner.online if self.learner.average is None else self.learner.average
        return NetworkPolicy(self.config, self._spaces, deepcopy(network))

    def metrics(self) -> dict[str, float]:
        loss = self._loss_sum / self._loss_count if self._loss_count else math.nan
        self._loss_sum, self._loss_count = 0.0, 0
        return {"epsilon": self.config.epsilon_at(self.steps), "loss": loss}

    def state(self) -> State:
        return {
            "counters": [self.steps, self.updates, self._upkeep_at],
            "loss": [self._loss_sum, self._loss_count],
            "learner": module_arrays(self.learner),
            "replay": self.replay.state(),
            "returns": self._returns.state(),
            "held_action": self._exploration.held_action,
            "hold_steps_left": self._exploration.steps_left,
            "unplayed": self._unplayed,
            "rng": self._rng.bit_generator.state,
            "torch_rng": hardware.random_state(self._device).numpy(),
        }

    def restore(self, state: State) -> None:
        self.steps, self.updates, self._upkeep_at = state["counters"]
        self._loss_sum, self._loss_count = state["loss"]
        load_arrays(self.learner, state["learner"])
        self._last_good = self._weights_to_confirm = self.learner.snapshot()
        self.replay.restore(state["replay"])
        self._returns.restore(state["returns"])
        self._exploration.held_action = state["held_action"]
        self._exploration.steps_left = state["hold_steps_left"]
        self._unplayed = state["unplayed"]
        self._rng.bit_generator.state = state["rng"]
        hardware.set_random_state(self._device, torch.from_numpy(state["torch_rng"]))

    def close(self) -> None:
        self._scope.close()

    def _act(self) -> np.ndarray:
        epsilon = self.config.epsilon_at(self.steps)
        if epsilon == 1:
            q = np.zeros((self.envs.count, self._spaces.actions.count), np.float32)
        else:
            if self._spaces.observations.images:
                observation = self.replay.current()
            else:
                observation = tuple(upload(part, self._device) for part in self.envs.observation)
            q = self._preferences(observation).cpu().numpy()
            if not np.isfinite(q).all():
                raise self._diverged("a Q-value", q)
        actions = self._exploration.choose(q, self.envs.mask, epsilon**self._epsilon_powers)
        if self.config.cut_windows:
            self.replay.cut((actions != greedy(q, self.envs.mask)) | (epsilon == 1))
        return actions

    def _learn(self) -> Lesson | None:
        """Start the updates that are due. On CUDA the last block is still running on return."""
        config, replay = self.config, self.replay
        # Counting from a whole step of all the envs keeps the blocks the same size.
        start = math.ceil(config.learning_starts / config.envs) * config.envs
        earned = (self.steps - start) * config.updates_per_step
        due = math.floor(earned + 1e-6) - self.updates if len(replay) else 0
        if (ready := replay.sampler.batches_ready(config.batch_size)) is not None:
            due = ready if self.steps >= config.learning_starts else 0
        lesson = None
        while due > 0:
            self._review(lesson)
            updates = min(due, self._block_updates)
            correction = config.importance_exponent_at(self.steps)
            numbers, block = replay.sample(updates, config.batch_size, self._rng, correction)
            if self.updates >= self._upkeep_at:
                self._upkeep(block)
            self.learner.set_schedules(self.steps)
            losses, errors = self._learn_block(block)
            lesson = numbers, losses, errors
            self.updates += updates
            due -= updates
        return lesson

    def _review(self, lesson: Lesson | None) -> None:
        """Wait for a block of updates, check it, and pass its errors to the sampler."""
        if lesson is None:
            return
        numbers, losses, errors = lesson
        values = losses.tolist()
        if not math.isfinite(sum(values)):
            raise self._diverged("the loss", np.array(values))
        self._last_good = self._weights_to_confirm
        self._loss_sum += sum(values)
        self._loss_count += len(values)
        self.replay.sampler.update(numbers, errors.cpu().numpy())

    def _upkeep(self, block: Transitions) -> None:
        """Refresh the scales of inputs and values, and set the weights aside in case of a NaN."""
        learner = self.learner
        for module, part in zip(learner.online.inputs, block.observation, strict=True):
            module.observe(part)
        if scale := self._returns.grown():
            learner.set_value_scale(scale)
        learner.optimizer.flush()
        self._weights_to_confirm = self.learner.snapshot()
        # The scales rest on little data at first, so they are refreshed more often then.
        self._upkeep_at = self.updates + min(_UPKEEP_EVERY_UPDATES, 1 + self.updates // 4)

    def _diverged(self, what: str, values: np.ndarray) -> TrainingError:
        self.learner.load_state_dict(self._last_good)
        return TrainingError(
            f"Learning diverged at step {self.steps:,}: {what} is "
            f"{values[~np.isfinite(values)][0]}. Try a lower learning_rate."
        )


def _largest_value(config: DeepConfig) -> float:
    return max(-config.min_value, config.max_value) if config.head == "categorical" else math.inf


def _make_replay(config: DeepConfig, task: Task, device: torch.device) -> Replay:
    plan = hardware.replay_plan(config, task)
    sampler: Sampler
    if not isinstance(config.sampler, str):
        sampler = config.sampler(plan.capacity)
    elif config.sampler in ("proportional", "rank"):
        prioritized = Proportional if config.sampler == "proportional" else RankBased
        sampler = prioritized(plan.capacity, config.priority_exponent)
    else:
        sampler = (Fresh if config.sampler == "fresh" else Sampler)(plan.capacity)
    return Replay(
        plan,
        n_step=config.n_step,
        discount=config.discount,
        sampler=sampler,
        device=device,
        storage=torch.device("cpu") if config.replay_device == "host" else device,
    )
