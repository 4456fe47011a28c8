"""The replay buffer. Frames are stored once; a transition only points at them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from zapq.envs import Observation, Spaces, Step
from zapq.replay.frames import Frames, upload
from zapq.replay.samplers import Sampler
from zapq.replay.shrinking import shrunk_shape
from zapq.state import Rows, State

NO_FRAME = NO_ACTION = -1
_CPU = torch.device("cpu")


class Transitions(NamedTuple):
    """A batch of B transitions, each spanning up to n steps."""

    observation: tuple[Tensor, ...]
    mask: Tensor | None
    action: Tensor
    reward: Tensor
    """Discounted and summed over the steps."""
    discount: Tensor
    """β to the number of steps, or 0 after termination. A time limit does not zero it."""
    next_observation: tuple[Tensor, ...]
    next_mask: Tensor | None
    next_action: Tensor
    """The action taken next, or -1 where none has been."""
    weight: Tensor | None
    """Importance weights, where the sampling is not uniform."""


@dataclass(frozen=True)
class Plan:
    """The sizes of a replay, which are known before any memory is taken."""

    spaces: Spaces
    size: int
    envs: int
    stack: int = 1
    shrinks_images: bool = False

    @property
    def capacity(self) -> int:
        return math.ceil(self.size / self.envs) * self.envs

    @property
    def parts(self) -> list[tuple[tuple[int, ...], type]]:
        parts = [self._stored(*part) for part in self.spaces.observations.parts]
        frames = [((shape[0] // self.stack, *shape[1:]), dtype) for shape, dtype in parts]
        return frames + [((self.spaces.actions.count,), np.bool_)] * self.spaces.masked

    @property
    def frame_capacity(self) -> int:
        # Each episode has one frame more than it has transitions. Images are too large to allow
        # for the worst case, so with short episodes their oldest transitions leave a little early.
        episodes = self.capacity // 150 if self.spaces.observations.images else self.capacity
        return self.capacity + episodes + 2 * self.envs * (self.stack + 1)

    @property
    def frame_bytes(self) -> int:
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.parts)

    @property
    def total_bytes(self) -> int:
        return self.frame_capacity * self.frame_bytes + self.capacity * (8 * self.stack + 16)

    def _stored(self, shape: tuple[int, ...], dtype: type) -> tuple[tuple[int, ...], type]:
        if not (self.shrinks_images and len(shape) == 3) or shrunk_shape(shape) == shape:
            return shape, dtype
        # Rounding the means to bytes would erase a faint dot.
        return shrunk_shape(shape), np.float16 if dtype == np.uint8 else dtype


class Replay:
    """Transitions are numbered as they arrive, and those from `first` to `end` are held.

    A window grows in place as its later steps arrive, so a transition can be drawn at once.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        n_step: int,
        discount: float,
        sampler: Sampler,
        device: torch.device = _CPU,
        storage: torch.device | None = None,
    ) -> None:
        """Batches arrive on `device`; frames lie there too, unless `storage` says otherwise."""
        self.first = self.end = 0
        self.sampler = sampler
        self._plan = plan
        self._capacity = capacity = plan.capacity
        self._n_step = n_step
        self._beta = discount
        self._device = device
        self._frames = Frames(plan.parts, plan.frame_capacity, storage or device)
        self._parts = len(plan.spaces.observations.parts)
        self._columns = {
            "frames": np.zeros((capacity, plan.stack), np.int32),
            "next_frames": np.zeros((capacity, plan.stack), np.int32),
            "action": np.zeros(capacity, np.int32),
            "next_action": np.zeros(capacity, np.int32),
            "reward": np.zeros(capacity, np.float32),
            "discount": np.zeros(capacity, np.float32),
        }
        self._oldest_frame = np.zeros(capacity // plan.envs, np.int64)
        self._stacks = np.full((plan.envs, plan.stack), NO_FRAME)
        self._growing = np.zeros(0, np.int64)
        """The transitions whose next state is the one being acted on."""

    def __len__(self) -> int:
        return self.end - self.first

    def begin(self, observation: Observation, mask: np.ndarray | None) -> None:
        """Start a new episode in every env."""
        self._growing = self._growing[:0]
        self._stacks[:] = NO_FRAME
        self._stacks[:, -1] = self._store(observation, mask)
        self._evict()

    def current(self) -> tuple[Tensor, ...]:
        """The stacks to act on, exactly as they will be replayed."""
        return self._observation(self._slots(self._stacks))

    def cut(self, envs: np.ndarray) -> None:
        """Let the windows of the flagged envs grow no further."""
        self._growing = self._growing[~envs[self._growing % self._plan.envs]]

    def add(
        self, action: np.ndarray, step: Step, observation: Observation, mask: np.ndarray | None
    ) -> None:
        """Record a step in every env. `observation` and `mask` are those that follow it."""
        envs, columns, capacity = self._plan.envs, self._columns, self._capacity
        columns["next_action"][self._growing % capacity] = action[self._growing % envs]

        new = slice(self.end % capacity, self.end % capacity + envs)
        columns["frames"][new] = self._slots(self._stacks)
        columns["action"][new], columns["reward"][new], columns["discount"][new] = action, 0, 1
        self._oldest_frame[new.start // envs] = self._stacks[self._stacks != NO_FRAME].min()
        growing = self._growing[self._growing >= self.end - (self._n_step - 1) * envs]
        growing = np.concatenate([growing, np.arange(self.end, self.end + envs)])
        self.end += envs

        self._stacks[:, :-1] = self._stacks[:, 1:]
        self._stacks[:, -1] = self._store(step.next_observation, step.next_mask)
        slot, env = growing % capacity, growing % envs
        discount = columns["discount"][slot]
        columns["reward"][slot] += discount * step.reward[env]
        columns["discount"][slot] = discount * (self._beta * step.discount)[env]
        columns["next_frames"][slot] = self._slots(self._stacks)[env]
        columns["next_action"][slot] = NO_ACTION
        self._growing = growing[(~step.boundary & (step.discount > 0))[env]]

        if (ended := step.boundary).any():
            self._stacks[ended] = NO_FRAME
            firsts = tuple(part[ended] for part in observation)
            self._stacks[ended, -1] = self._store(firsts, None if mask is None else mask[ended])
        self._evict()

    def sample(
        self, batches: int, batch_size: int, rng: np.random.Generator, correction: float = 1.0
    ) -> tuple[np.ndarray, Transitions]:
        """Numbers and contents of `batches` batches, end to end.

        Args:
            correction: the exponent of the importance weights; 1 undoes the sampler's bias.
        """
        numbers, chances = self.sampler.sample((batches, batch_size), rng)
        weight = None
        if chances is not None:
            weight = (chances.min(axis=1, keepdims=True) / chances).ravel() ** correction
        return numbers.ravel(), self.read(numbers.ravel(), weight)

    def read(self, numbers: np.ndarray, weight: np.ndarray | None = None) -> Transitions:
        slots = numbers % self._capacity
        taken = {name: column.take(slots, axis=0) for name, column in self._columns.items()}
        return Transitions(
            observation=self._observation(taken["frames"]),
            mask=self._mask(taken["frames"]),
            action=upload(taken["action"].astype(np.int64), self._device),
            reward=upload(taken["reward"], self._device),
            discount=upload(taken["discount"], self._device),
            next_observation=self._observation(taken["next_frames"]),
            next_mask=self._mask(taken["next_frames"]),
            next_action=upload(taken["next_action"].astype(np.int64), self._device),
            weight=None if weight is None else upload(weight.astype(np.float32), self._device),
        )

    def state(self) -> State:
        settled = int(self._growing.min(initial=self.end))

        def rows(column: np.ndarray) -> Rows:
            return Rows(
                self.first,
                settled,
                self.end,
                lambda first, end: column[np.arange(first, end) % self._capacity],
            )

        return {
            "frames": self._frames.state(),
            "columns": {name: rows(column) for name, column in self._columns.items()},
            "oldest_frame": self._oldest_frame,
            "stacks": self._stacks,
            "growing": self._growing,
            "sampler": self.sampler.state(),
        }

    def restore(self, state: State) -> None:
        self._frames.restore(state["frames"])
        for name, rows in state["columns"].items():
            self.first, self.end = rows.start, rows.end
            for first, values in rows.pieces():
                self._columns[name][np.arange(first, first + len(values)) % self._capacity] = values
        self._oldest_frame[:], self._stacks[:] = state["oldest_frame"], state["stacks"]
        self._growing = state["growing"]
        self.sampler.restore(state["sampler"])

    def _store(self, observation: Observation, mask: np.ndarray | None) -> np.ndarray:
        return self._frames.append(observation if mask is None else (*observation, mask))

    def _evict(self) -> None:
        envs = self._plan.envs
        self.first = max(self.first, self.end - self._capacity)
        while self.first < self.end and (
            self._oldest_frame[self.first % self._capacity // envs] < self._frames.start
        ):
            self.first += envs
        self._growing = self._growing[self._growing >= self.first]
        self.sampler.hold(self.first, self.end, self._growing)

    def _slots(self, frames: np.ndarray) -> np.ndarray:
        return np.where(frames == NO_FRAME, self._frames.blank_slot, frames % self._frames.capacity)

    def _observation(self, slots: np.ndarray) -> tuple[Tensor, ...]:
        gather = self._frames.gather
        return tuple(upload(gather(part, slots), self._device) for part in range(self._parts))

    def _mask(self, slots: np.ndarray) -> Tensor | None:
        if not self._plan.spaces.masked:
            return None
        return upload(self._frames.gather(self._parts, slots[:, -1:]), self._device)
