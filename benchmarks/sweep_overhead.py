"""What a sweep adds to its runs: many tiny ones, beside a loop of `zapq.train` in one process.

    OMP_NUM_THREADS=1 python benchmarks/sweep_overhead.py [WORD...]

Times are CPU times, workers included, with one run at a time. "Again" is the same command, which
finds every run finished. Given WORDs, only the cases whose names hold one of them run.
"""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
from usage import zapq_usage

import zapq

SETTINGS = {"steps": 1_000, "final_episodes": 2, "eval_every": 0}
CASES = {
    "10 tables": ("FrozenLake-v1", "q-learning", 10),
    "100 tables": ("FrozenLake-v1", "q-learning", 100),
    "10 networks": ("CartPole-v1", "fast", 10),
    "10 networks, own env": (f"{__file__}:make_env", "fast", 10),
}
PLANS = {"1,000 planned": 10, "10,000 planned": 100}


def make_env():
    return gym.make("CartPole-v1")


def measure_runs(name, folder):
    env, agent, seeds = CASES[name]
    words = [
        "sweep",
        env,
        "--agents",
        agent,
        "--seeds",
        seeds,
        "--jobs",
        1,
        "--out",
        folder / "all",
    ]
    words += [f"--{setting.replace('_', '-')}={value}" for setting, value in SETTINGS.items()]
    first, again = zapq_usage(*words), zapq_usage(*words)
    zapq.train(env, agent, out=folder / "warm-up", **SETTINGS)
    began = time.process_time()
    for seed in range(seeds):
        zapq.train(env, agent, seed=seed, out=folder / str(seed), **SETTINGS)
    loop = time.process_time() - began
    print(f"{name:22} sweep {first}; again {again}; warm loop {loop:5.1f} s", flush=True)


def measure_plan(name, folder):
    rates = [1e-5 * (1 + number) for number in range(PLANS[name])]
    grid = ["--learning-rate", *rates, "--n-step", *range(1, 21)]
    usage = zapq_usage("sweep", "CartPole-v1", *grid, "--jobs", 1, "--out", folder, "--dry-run")
    print(f"{name:22} --dry-run {usage}", flush=True)


if __name__ == "__main__":
    for cases, measure in ((CASES, measure_runs), (PLANS, measure_plan)):
        for name in cases:
            if any(word in name for word in sys.argv[1:] or [""]):
                with tempfile.TemporaryDirectory() as scratch:
                    measure(name, Path(scratch))
