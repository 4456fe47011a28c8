"""A ring of single observations, on whichever device has room for it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from zapq.replay.shrinking import shrink
from zapq.state import Rows, State


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The array on `device`, without waiting for work already queued there."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if tensor.device.type == device.type:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


class Frames:
    """Frame number n lies in slot n % capacity. One more slot stays blank, to pad stacks."""

    def __init__(
        self, parts: Sequence[tuple[tuple[int, ...], type]], capacity: int, device: torch.device
    ) -> None:
        self.capacity = self.blank_slot = capacity
        self.end = 0
        self._device = device
        # Untouched memory costs nothing, so a short run never pays for the whole ring.
        self._stores = [_empty((capacity + 1, *shape), dtype, device) for shape, dtype in parts]
        for store in self._stores:
            store[self.blank_slot] = 0

    @property
    def start(self) -> int:
        """The oldest frame that has not been overwritten."""
        return max(0, self.end - self.capacity)

    def append(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Store a batch of frames and return their numbers."""
        for store, part in zip(self._stores, parts, strict=True):
            frames = upload(part, self._device)
            fits = frames.shape[1:] == store.shape[1:]
            self._write(store, self.end, frames if fits else shrink(frames))
        first, self.end = self.end, self.end + len(parts[0])
        return np.arange(first, self.end)

    def gather(self, part: int, slots: np.ndarray) -> Tensor:
        """Stacks [B, S × channels, ...] of one part, from `slots` [B, S]."""
        frames = self._stores[part].index_select(0, upload(slots.ravel(), self._device))
        return frames.view(len(slots), -1, *frames.shape[2:])

    def state(self) -> State:
        return {
            str(part): Rows(self.start, self.end, self.end, partial(self._read, store))
            for part, store in enumerate(self._stores)
        }

    def restore(self, state: State) -> None:
        for part, store in enumerate(self._stores):
            self.end = state[str(part)].end
            for first, frames in state[str(part)].pieces():
                self._write(store, first, upload(frames.copy(), self._device))

    def _write(self, store: Tensor, first: int, frames: Tensor) -> None:
        slot = first % self.capacity
        before_wrap = min(len(frames), self.capacity - slot)
        store[slot : slot + before_wrap] = frames[:before_wrap]
        if before_wrap < len(frames):
            self._write(store, 0, frames[before_wrap:])

    def _read(self, store: Tensor, first: int, end: int) -> np.ndarray:
        slot = first % self.capacity
        if slot + end - first <= self.capacity:
            return store[slot : slot + end - first].cpu().numpy()
        wrap = first + self.capacity - slot
        return np.concatenate([self._read(store, first, wrap), self._read(store, wrap, end)])


def _empty(shape: tuple[int, ...], dtype: type, device: torch.device) -> Tensor:
    if device.type == "cpu":  # NumPy asks for huge pages, which suit scattered reads.
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.from_numpy(np.zeros(0, dtype)).new_empty(shape, device=device)
