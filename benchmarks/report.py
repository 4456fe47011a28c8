"""Time `zapq report` on synthetic runs, and weigh what it writes.

    OMP_NUM_THREADS=1 python benchmarks/report.py [WORD...] [--keep FOLDER]

The target is 30 s and 10 MB for 57 games × 4 agents × 5 seeds, each run with the 5,000 rows of
metrics of 50M steps: 0.6 GB in all. Times are CPU times. Given WORDs, only the cases whose names
hold one of them run. In a kept FOLDER, the runs stay for reuse.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
from usage import zapq_usage

from zapq import published
from zapq.presets import PRESETS
from zapq.runs import RunFolder

SKILL = {"dqn": 0.7, "double": 1.0, "prioritized": 1.25, "dueling": 1.4}


class Case(NamedTuple):
    games: int
    methods: int
    seeds: int
    rows: int


CASES = {
    "small": Case(5, 4, 5, 500),
    "target": Case(57, 4, 5, 5_000),
    "long": Case(1, 4, 5, 250_000),
    "seeds": Case(26, 4, 50, 500),
    "methods": Case(5, 200, 3, 500),
}


def write_run(path, game, method, seed, ceiling, rows, rng):
    agent = list(SKILL)[method % len(SKILL)]
    steps = np.arange(1, rows + 1) * (50_000_000 // rows)
    random, human = published.BASELINES[game]
    learned = 1 - np.exp(-steps / rng.uniform(0.8e7, 1.6e7))
    level = ceiling * rng.lognormal(0, 0.15) * learned

    def returns(noise):
        return random + (human - random) * level * rng.normal(1, noise, rows)

    evaluations = returns(0.08)
    seconds = np.cumsum(rng.normal(3 + SKILL[agent], 0.1, rows)).round(6)
    metrics = {
        "steps": steps,
        "frames": 4 * steps,
        "updates": steps // 4,
        "episodes": steps // 1_500,
        "return": 0.9 * returns(0.1),
        "length": rng.uniform(800, 3_000, rows),
        "eval_return": np.where(steps % 250_000 == 0, evaluations, np.nan),
        "epsilon": np.maximum(0.01, 1 - steps / 1e6),
        "loss": rng.uniform(0, 0.1, rows),
        "seconds": seconds,
        "steps_per_second": (steps / seconds).round(1),
    }
    path.mkdir(parents=True)
    duckdb.from_df(pd.DataFrame(metrics)).write_csv(str(path / "metrics.csv"))
    settings = vars(PRESETS[agent].atari.but(seed=seed, n_step=1 + method // len(SKILL)))
    env = {"name": published.gymnasium_id(game), "game": game, "protocol": "noops", "frame_skip": 4}
    folder = RunFolder(path)
    config = {"agent": agent, "settings": settings, "env": env, "versions": {}, "spaces": {}}
    folder.write_config(config)
    folder.write_result(
        {
            "steps": int(steps[-1]),
            "stop_reason": "all the steps were taken",
            "policy_steps": int(steps[-1 if rng.random() > 0.05 else -rows // 10]),
            "evaluation": {"mean": evaluations[-1]},
        }
    )


def write_runs(root, case):
    rng = np.random.default_rng(0)
    for game in published.SUITES["atari57"][: case.games]:
        skills = np.resize(list(SKILL.values()), case.methods)
        ceilings = rng.lognormal(0, 1) * skills * rng.lognormal(0, 0.3, case.methods)
        for method, seed in product(range(case.methods), range(case.seeds)):
            path = root / game / str(method) / f"seed-{seed}"
            write_run(path, game, method, seed, ceilings[method], case.rows, rng)


def measure(name, folder):
    runs, page = folder / "runs", folder / "report.html"
    if not runs.exists():
        write_runs(runs, CASES[name])
    for figures in ("pdf", "svg") if name == "target" else ("svg",):
        usage = zapq_usage("report", runs, "--out", page, "--figures", figures)
        page_mb = page.stat().st_size / 1e6
        files_mb = sum(path.stat().st_size for path in (folder / "report-files").iterdir()) / 1e6
        sizes = f"page {page_mb:.1f} MB, files {files_mb:.1f} MB"
        print(f"{name:8}{CASES[name]}, {figures}: {usage}; {sizes}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    for name in CASES:
        if any(word in name for word in arguments.words):
            with tempfile.TemporaryDirectory() as scratch:
                measure(name, (arguments.keep or Path(scratch)) / name)
