"""Export policies of each kind, small and large, and time the files beside `policy.act`.

    OMP_NUM_THREADS=1 python benchmarks/export.py [WORD...]

Times are CPU times. The call is a second `zapq.export`, with the libraries loaded. Given WORDs,
only the cases whose names hold one of them run.
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
from gymnasium import spaces
from usage import zapq_usage

import zapq


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, spaces.Discrete(actions)
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), False, False, {}


def box(*shape):
    return spaces.Box(-1, 1, shape)


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def mixed(count):
    return spaces.Dict({f"k{n}": box(3) if n % 2 else spaces.Discrete(5) for n in range(count)})


NETWORK = {"agent": "fast", "envs": 1, "replay_size": 100, "learning_starts": 30, "batch_size": 2}
TABLE = {"agent": "q-learning", "approximator": "table"}
LINEAR = {"agent": "sarsa", "approximator": "linear"}
CASES = {
    "MLP, 20 numbers, 5 actions": (box(20), 5, NETWORK),
    "MLP, 5,000 numbers, 500 actions": (box(5_000), 500, NETWORK),
    "Image, 4 × 84 × 84": (image(4, 84, 84), 6, NETWORK),
    "Image, 480 × 640 × 3": (image(480, 640, 3), 6, NETWORK),
    "Dict of 20 arrays": (mixed(20), 5, NETWORK),
    "Dict of 200 arrays": (mixed(200), 5, NETWORK),
    "Network on 2,000 categories": (spaces.Discrete(2_000), 5, NETWORK),
    "Network on 20,000 categories": (spaces.Discrete(20_000), 5, NETWORK),
    "Table, 100,000 × 10": (spaces.Discrete(100_000), 10, TABLE),
    "Table, 1,000,000 × 10": (spaces.Discrete(1_000_000), 10, TABLE),
    "Tiles, 4 numbers": (box(4), 5, LINEAR),
    "Tiles, 40 numbers": (box(40), 5, LINEAR),
    "Fourier, 4 numbers": (box(4), 5, LINEAR | {"features": "fourier"}),
    "Fourier, 40 numbers": (box(40), 5, LINEAR | {"features": "fourier"}),
}


def microseconds(call):
    call()
    return 1e6 * min(timeit.repeat(call, timer=time.process_time, number=20, repeat=5)) / 20


def measure(name, folder):
    observations, actions, settings = CASES[name]
    run, file = folder / "run", folder / "policy.onnx"
    quick = {"steps": 32, "eval_every": 0, "final_episodes": 0, "out": run}
    policy = zapq.train(Noise(observations, actions), **settings, **quick).policy
    command = zapq_usage("export", run, "--out", file)
    call_seconds = min(
        timeit.repeat(
            lambda: zapq.export(policy, file), timer=time.process_time, number=1, repeat=2
        )
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    seen = observations.sample()
    arrays = seen.values() if isinstance(seen, dict) else [seen]
    feed = {port.name: np.array([x]) for port, x in zip(session.get_inputs(), arrays, strict=True)}
    file_us = microseconds(lambda: session.run(["action"], feed))
    act_us = microseconds(lambda: policy.act(seen))
    print(
        f"{name:32} command {command}; call {call_seconds:5.2f} s; "
        f"{file.stat().st_size / 1e6:6.2f} MB; an action {file_us:5.0f} µs, by act {act_us:5.0f}",
        flush=True,
    )
    if isinstance(observations, spaces.Discrete):
        print(f"{'  as CSV':32} command {zapq_usage('export', run, '--out', folder / 'q.csv')}")


if __name__ == "__main__":
    for name in CASES:
        if any(word in name for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as scratch:
                measure(name, Path(scratch))
