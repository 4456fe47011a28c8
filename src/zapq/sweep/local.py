"""Workers on this machine. Each takes run after run, which spares them PyTorch's start-up."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Pipe, wait
from typing import Any

from zapq.machine import free_host_bytes, usable_cores
from zapq.sweep.pool import Lost
from zapq.sweep.resources import Needs, Node

_MEMORY_SHARE = 0.9


class LocalPool:
    def __init__(self, jobs: int | None) -> None:
        self._cores = max(usable_cores(), jobs or 1)
        self._memory_bytes = _MEMORY_SHARE * free_host_bytes()
        self._busy: dict[_Worker, Needs] = {}
        self._idle: list[_Worker] = []

    def nodes(self, with_gpus: bool) -> list[Node]:
        return [Node(self._cores, self._memory_bytes, len(_visible_gpus()) if with_gpus else 0)]

    def checking_needs(self, own_code: bool) -> Needs:
        return Needs(spoils_worker=own_code)

    def has_room(self, needs: Needs) -> bool:
        if not self._busy:
            return True
        together = [needs, *self._busy.values()]
        return (
            sum(each.cores for each in together) <= self._cores
            and sum(each.memory_bytes for each in together) <= self._memory_bytes
            and (not needs.gpu_share or min(self._gpu_loads().values()) + needs.gpu_share < 1.001)
        )

    def submit(self, packed_call: bytes, needs: Needs) -> Hashable:
        gpu = None
        if needs.gpu_share:
            loads = self._gpu_loads()
            gpu = min(loads, key=loads.__getitem__)
        suited = [w for w in self._idle if (w.cores, w.gpu) == (needs.cores, gpu)]
        if suited:
            self._idle.remove(worker := suited[0])
        else:
            if self._idle:
                self._idle.pop().end()
            worker = _Worker(needs.cores, gpu)
        self._busy[worker] = needs
        with suppress(ConnectionError):  # `wait` reports the death.
            worker.requests.send((packed_call, needs.spoils_worker))
        return worker

    def wait(self, timeout_seconds: float) -> dict[Hashable, Any]:
        ready = wait([worker.replies for worker in self._busy], timeout_seconds)
        answers: dict[Hashable, Any] = {}
        for worker in [w for w in self._busy if w.replies in ready or w.process.poll() is not None]:
            answers[worker] = worker.answer()
            del self._busy[worker]
            if isinstance(answers[worker], Lost):
                worker.end()
            else:
                self._idle.append(worker)
        return answers

    def close(self) -> None:
        workers = [*self._busy, *self._idle]
        try:
            for worker in workers:
                worker.requests.close()
            for worker in workers:
                worker.process.wait()
        finally:
            for worker in workers:
                worker.end()

    def _gpu_loads(self) -> dict[str, float]:
        return {
            gpu: sum(needs.gpu_share for worker, needs in self._busy.items() if worker.gpu == gpu)
            for gpu in _visible_gpus()
        }


class _Worker:
    def __init__(self, cores: int, gpu: str | None) -> None:
        self.cores, self.gpu = cores, gpu
        their_requests, self.requests = Pipe(duplex=False)
        self.replies, their_replies = Pipe(duplex=False)
        theirs = their_requests.fileno(), their_replies.fileno()
        environment = os.environ | {"OMP_NUM_THREADS": str(cores)}
        if gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        # -P: a user's own queue.py must not stand in for Python's. In a session of its own, the
        # worker is spared Ctrl-C, and whatever its environments start can be ended with it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "zapq.sweep.worker", *map(str, theirs)],
            pass_fds=theirs,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=2,
            start_new_session=True,
        )
        their_requests.close()
        their_replies.close()

    def answer(self) -> Any:
        with suppress(EOFError, OSError):
            if self.replies.poll():
                return pickle.loads(self.replies.recv_bytes())
        return Lost.with_status(self.process.wait())

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.requests.close()
        self.replies.close()


@cache
def _visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
