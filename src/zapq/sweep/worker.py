"""The program of a local worker.

It runs nothing itself, but forks a runner and relays calls to it. A runner that a call has spoiled
is replaced by a new fork, which starts in milliseconds with the libraries already imported.
"""

import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

import psutil

from zapq.sweep.pool import Lost, answer

# Slow to import, and safe to fork with: importing them starts neither CUDA nor OpenMP's threads.
# On macOS, system frameworks that they load are not.
_SHARED_LIBRARIES = (
    "zapq.sweep.job",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "numba",
    "pandas",
    "scipy.linalg",
    "scipy.special",
    "tensorboard.compat.proto.event_pb2",
    "tensorboard.summary.writer.record_writer",
    "torch",
) * (sys.platform == "linux")
_POLL_SECONDS = 0.25


def serve(requests: Connection, replies: Connection) -> None:
    """Answer calls until the sweep hangs up or dies. A run then checkpoints, as on SIGTERM."""
    # A batch system signals every process, and this one must outlast its runner's checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    runner, libraries = None, ()
    with suppress(EOFError, ConnectionError):
        while True:
            packed_call, spoils = requests.recv()
            runner = runner or _Runner(libraries, unshared=(requests, replies))
            reply = runner.call(packed_call, requests)
            if requests.poll():  # While a call is out, the sweep says nothing but to hang up.
                break
            if reply is None:
                status, runner = runner.wait(), None
                replies.send(Lost.with_status(status))
                break
            libraries, packed_answer = reply
            replies.send_bytes(packed_answer)
            if spoils:
                runner.kill()
                runner = None
    if runner:
        runner.stop()
    os._exit(0)  # Nothing is left to save, and unloading the libraries is slow.


class _Runner:
    def __init__(self, libraries: Sequence[str], unshared: Sequence[Connection]) -> None:
        for name in libraries:
            import_module(name)
        self._calls, theirs = Pipe()
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for connection in (*unshared, self._calls):
                connection.close()
            _run_calls(theirs)
        theirs.close()
        self._process = psutil.Process(pid)

    def call(self, packed_call: bytes, interruption: Connection) -> Any:
        """The shared libraries in use and the packed answer, or None if it died or was cut off."""
        with suppress(EOFError, OSError):
            self._calls.send_bytes(packed_call)
            while not wait([self._calls, interruption], _POLL_SECONDS):
                # A dead runner's children may hold its end of the pipe open.
                if self._process.status() == psutil.STATUS_ZOMBIE:
                    break
            if self._calls.poll():
                return self._calls.recv()
        return None

    def wait(self) -> int:
        self._calls.close()
        return os.waitstatus_to_exitcode(os.waitpid(self._process.pid, 0)[1])

    def stop(self) -> None:
        self._process.terminate()
        self.wait()

    def kill(self) -> None:
        """With whatever its environments started."""
        for process in [*self._process.children(recursive=True), self._process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()


def _run_calls(calls: Connection) -> NoReturn:
    # Otherwise every fork would repeat the same draws in an env that uses the global generators.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()
    with suppress(EOFError, ConnectionError):
        while True:
            packed_answer = pickle.dumps(answer(calls.recv_bytes()))
            calls.send(([name for name in _SHARED_LIBRARIES if name in sys.modules], packed_answer))
    sys.exit()


if __name__ == "__main__":
    faulthandler.enable()
    serve(*(Connection(int(descriptor)) for descriptor in sys.argv[1:]))
