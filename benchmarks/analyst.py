"""Every way of solving a model or fitting a log, on an input and on one ten times as large.

    python benchmarks/analyst.py [WORD ...] [--small] [--profile]

Only the cases whose name holds a WORD are run. Each runs in a forked process, after a warm-up on a
tiny input. Times are processor seconds over all cores, and memory is the peak above what the
process held before. A peer, where there is one, is timed on the larger input; for a log it is
pandas and then QuantEcon, which give no intervals. Inputs come from seed 0, and making them is not
timed.
"""

import argparse
import cProfile
import io
import multiprocessing
import pstats
import re
import time
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np
import pandas as pd
from fit import count_and_solve
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse
from scipy.sparse.linalg import spsolve
from solve import assemble, grid, queue, random

import zapq
from zapq.cli import fit as fit_command
from zapq.cli import solve as solve_command
from zapq.mdp import MDP, bellman, evaluate_policy, gridworld
from zapq.mdp.rollouts import play_episodes
from zapq.offline import read_model, write_table


def rng():
    return np.random.default_rng(0)


def corridor(n_states, rng):
    """Each step costs, and two of the three actions drift towards the end at state 0."""
    successors = np.arange(n_states)[:, None, None] + [-1, 0, 1] + np.zeros((3, 1), int)
    successors, rewards = successors.clip(0, n_states - 1), -1 - rng.random((n_states, 3))
    successors[0], rewards[0] = 0, 0
    return assemble(successors, [[0.5, 0.2, 0.3], [0.4, 0.3, 0.3], [0.2, 0.3, 0.5]], rewards)


def many_actions(n_states, rng):
    return random(n_states, rng, n_actions=300)


def model(n_states, build=random):
    return MDP(*build(n_states, rng()))


def model_frame(n_transitions):
    transitions, rewards = random(n_transitions // 32, rng())
    entries = transitions.tocoo()
    state, action = np.divmod(entries.row, 4)
    columns = {"state": state, "action": action, "next_state": entries.col}
    return pd.DataFrame(columns).assign(probability=entries.data, reward=rewards[state, action])


def log_frame(rows, states=1000, actions=4, dimensions=None):
    """Five successors a pair: anywhere, or among the neighbours in a lattice of `dimensions`."""
    draw = rng()
    successors = draw.integers(states, size=(states, actions, 5))
    if dimensions:
        strides = round(states ** (1 / dimensions)) ** np.arange(dimensions)
        moves = draw.choice([0, *strides, *-strides], successors.shape)
        successors = (np.arange(states)[:, None, None] + moves).clip(0, states - 1)
    state, action = draw.permutation(rows) % states, draw.integers(actions, size=rows)
    reward = draw.random((states, actions))[state, action] + draw.standard_normal(rows)
    after = successors[state, action, draw.integers(5, size=rows)]
    columns = {"state": state, "action": action, "reward": reward.round(4), "next_state": after}
    return pd.DataFrame(columns)


def episode_frame(rows):
    """Walks of 50 steps round a ring of 1,000 states, with no next_state column."""
    episode, step = np.divmod(np.arange(rows), 50)
    frame = log_frame(rows).drop(columns="next_state")
    state = (frame.action + rng().integers(5, size=rows)).cumsum().shift(fill_value=0) % 1000
    return frame.assign(state=state, episode=episode, step=step, terminated=step == 49)


def wide_frame(rows):
    extra = pd.DataFrame(rng().integers(1000, size=(rows, 200))).add_prefix("sensor ")
    return pd.concat([log_frame(rows), extra], axis=1)


def numeric_frame(rows):
    draw = rng()
    state, action = draw.random((rows, 2)), draw.integers(3, size=rows)
    after = (state + 0.05 * (action[:, None] - 1 + draw.standard_normal((rows, 2)))).clip(0, 1)
    names = ["state_0", "state_1", "next_state_0", "next_state_1"]
    frame = pd.DataFrame(np.hstack([state, after]).round(5), columns=names)
    return frame.assign(action=action, reward=-np.square(state - 0.5).sum(axis=1).round(5))


def saved(frame, name="log.csv"):
    if name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    elif name.endswith(".xlsx"):
        frame.to_excel(name, index=False)
    else:
        write_table(frame, name)
    return name


def from_excel(rows):
    """As a European Excel saves a CSV."""
    text = Path(saved(log_frame(rows))).read_text().replace(",", ";").replace(".", ",")
    Path("log.csv").write_text(text, "utf-8-sig", newline="\r\n")
    return "log.csv"


def quantecon(transitions, rewards, discount=0.99):
    pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
    return DiscreteDP(rewards.ravel(), transitions, discount, *pairs)


def solving(build, discount, peer_method=None, **options):
    def peer(n):
        theirs = quantecon(*build(n, rng()), discount)
        if "horizon" in options:
            return partial(backward_induction, theirs, options["horizon"])
        return partial(theirs.solve, peer_method, epsilon=2e-8, max_iter=10**6)

    return lambda n: partial(zapq.solve, model(n, build), discount, **options), peer_method and peer


def fitting(make, read=None, discount=0.95, peer_method="mpi", **options):
    def peer(n):
        log = make(n)
        return lambda: count_and_solve(read(log), discount, peer_method)

    return lambda n: partial(zapq.fit, make(n), discount, **options), read and peer


def packed(frame):
    """SciPy's matrix and mean rewards of a `model_frame`."""
    pair = 4 * frame.state + frame.action
    matrix = sparse.csr_array((frame.probability, (pair, frame.next_state)))
    return matrix, np.bincount(pair, frame.probability * frame.reward).reshape(-1, 4)


def shuffled(n):
    return model_frame(n).sample(frac=1, random_state=0)


def model_file(n):
    return saved(model_frame(n))


def scipy_evaluation(n):
    transitions, rewards = queue(n, rng())
    mix = sparse.kron(sparse.eye_array(n), np.full((1, 4), 0.25), "csr")
    return lambda: spsolve(sparse.eye_array(n) - 0.999 * (mix @ transitions), rewards.mean(axis=1))


def read_episodes(path):
    log = pd.read_csv(path).sort_values(["episode", "step"])
    return log.assign(next_state=log.groupby("episode").state.shift(-1, fill_value=0))


def many_states(n, **options):
    return saved(log_frame(10 * n, n, **options))


def fitted(n):
    return zapq.fit(many_states(n), 0.95)


def dense(n_entries):
    transitions, rewards = random(round((n_entries / 4) ** 0.5), rng())
    return partial(MDP, transitions.toarray().reshape(len(rewards), 4, -1), rewards)


def lake(n):
    desc = generate_random_map(round(n**0.5), 0.9, seed=0)
    return partial(MDP.from_env, gymnasium.make("FrozenLake-v1", desc=desc))


def maze(n):
    cells = rng().choice(list(".#"), (round(n**0.5),) * 2, p=[0.9, 0.1])
    cells[0, 0], cells[-1, -1] = "S", "G"
    return partial(gridworld, "\n".join(map("".join, cells)), slip=0.2)


def stepping(steps):
    env = model(1000).as_env()
    env.reset(seed=0)
    return lambda: sum(env.step(0)[1] for _ in range(steps))


def rollouts(steps):
    policy = np.zeros(1000, int)
    return partial(play_episodes, model(1000).simulator, policy, 0.1, steps // 100, 100, rng())


def given_policy(n):
    result = fitted(n)
    return partial(result.evaluate, result.policy)


def presenting(n):
    result = fitted(n)
    return lambda: (repr(result), result.save("q.csv"), result.plot("q.png"))


def command(module, make, *flags):
    return lambda n: partial(module.main, [make(n), "--discount", "0.95", *flags])


def csv_of(make):
    return lambda n: saved(make(n))


def log_as(name, **options):
    return lambda n: saved(log_frame(n, **options), name)


USED = ["state", "action", "reward", "next_state"]

# The name of each case, the smaller size, and functions from a size to the call that is timed:
# zapq's, and any peer's.
CASES = [
    (
        "MDP, sparse: states",
        10**5,
        lambda n: partial(MDP, *random(n, rng())),
        lambda n: partial(quantecon, *random(n, rng())),
    ),
    ("MDP, dense: entries", 4 * 10**6, dense),
    (
        "from_transitions, shuffled: rows",
        10**6,
        lambda n: partial(MDP.from_transitions, **shuffled(n)),
        lambda n: partial(packed, shuffled(n)),
    ),
    ("from_env: states", 10**4, lake),
    ("gridworld: cells", 10**5, maze),
    (
        "read_model: rows",
        3 * 10**5,
        lambda n: partial(read_model, model_file(n)),
        lambda n: partial(lambda path: packed(pd.read_csv(path)), model_file(n)),
    ),
    ("solve, auto: states", 10**4, *solving(random, 0.99, "mpi")),
    ("solve, value: states", 10**4, *solving(random, 0.99, "vi", method="value")),
    ("solve, modified: states", 10**4, *solving(random, 0.99, "mpi", method="modified")),
    ("solve, policy, queue: states", 10**4, *solving(queue, 0.999, "pi", method="policy")),
    ("solve, 300 actions: states", 500, *solving(many_actions, 0.99, "mpi")),
    ("solve, queue at 0.999999: states", 10**4, *solving(queue, 0.999999, "pi")),
    ("solve, corridor at 1: states", 10**4, *solving(corridor, 1)),
    ("solve, grid at 1: states", 10**4, *solving(grid, 1)),
    ("solve, horizon 200: states", 10**4, *solving(random, 0.99, "induction", horizon=200)),
    (
        "evaluate_policy, queue: states",
        10**5,
        lambda n: partial(evaluate_policy, model(n, queue), np.full((n, 4), 0.25), 0.999),
        scipy_evaluation,
    ),
    (
        "evaluate_policy, horizon 200: states",
        10**4,
        lambda n: partial(evaluate_policy, model(n), np.zeros(n, int), 1, horizon=200),
    ),
    (
        "bellman: states",
        10**5,
        lambda n: partial(bellman, model(n, queue), np.ones(n), 0.9),
        lambda n: partial(quantecon(*queue(n, rng())).bellman_operator, np.ones(n)),
    ),
    ("compiled episodes: steps", 10**6, rollouts),
    ("as_env: steps", 10**4, stepping),
    ("zapq solve --out: rows", 3 * 10**5, command(solve_command, model_file, "--out", "q.csv")),
    ("zapq solve --json: rows", 3 * 10**5, command(solve_command, model_file, "--json")),
    ("fit, CSV: rows", 3 * 10**5, *fitting(log_as("log.csv"), pd.read_csv)),
    (
        "fit, Excel's CSV: rows",
        3 * 10**5,
        *fitting(from_excel, partial(pd.read_csv, sep=";", decimal=",")),
    ),
    ("fit, Parquet: rows", 3 * 10**5, *fitting(log_as("log.parquet"))),
    ("fit, DataFrame: rows", 3 * 10**5, *fitting(log_frame, pd.DataFrame)),
    (
        "fit, JSON Lines: rows",
        10**5,
        *fitting(log_as("log.jsonl"), partial(pd.read_json, lines=True)),
    ),
    (
        "fit, workbook: rows",
        10**4,
        *fitting(log_as("log.xlsx", states=100), partial(pd.read_excel, engine="calamine")),
    ),
    (
        "fit, 204 columns: rows",
        2 * 10**4,
        *fitting(csv_of(wide_frame), partial(pd.read_csv, usecols=USED)),
    ),
    ("fit, by episode: rows", 3 * 10**5, *fitting(csv_of(episode_frame), read_episodes)),
    ("fit, no intervals: states", 10**4, *fitting(many_states, pd.read_csv, intervals=False)),
    ("fit, intervals: states", 10**4, *fitting(many_states)),
    (
        "fit, chain at 0.999: states",
        10**4,
        *fitting(partial(many_states, dimensions=1), discount=0.999),
    ),
    (
        "fit, cube at 0.99: states",
        10**4,
        *fitting(partial(many_states, dimensions=3), discount=0.99),
    ),
    ("fit, 300 actions: states", 200, *fitting(lambda n: saved(log_frame(1500 * n, n, 300)))),
    ("fit, fourier: rows", 3 * 10**4, *fitting(numeric_frame, features="fourier")),
    ("fit, tiles: rows", 3 * 10**4, *fitting(numeric_frame, features="tiles")),
    ("evaluate, logged: states", 10**4, lambda n: partial(fitted(n).evaluate, "logged")),
    ("evaluate, a dict: states", 10**4, given_policy),
    ("print, save and plot a fit: states", 10**4, presenting),
    ("zapq fit --json: states", 10**4, command(fit_command, many_states, "--json")),
]


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(label, prepare, size, warm_up_size, profile):
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        prepare(warm_up_size)()
        call, profiler = prepare(size), cProfile.Profile()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        held, began = megabytes("VmRSS"), time.process_time()
        profiler.runcall(call) if profile else call()
        seconds, peak = time.process_time() - began, megabytes("VmHWM")
    print(f"{label:>12}{seconds:>8.3f} s{peak - held:>6.0f} MB", end="", flush=True)
    if profile:
        pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--small", action="store_true", help="leave out the larger input")
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    # Imports and compiled code are loaded once, before any fork.
    zapq.fit(log_frame(20_000, 2000), 0.9)
    zapq.solve(model(1000, corridor), 1)
    count_and_solve(log_frame(20_000))
    for name, size, ours, *peers in CASES:
        if any(word in name for word in arguments.words):
            print(f"{name:38}", end="", flush=True)
            jobs = [(f"{size:,}", ours, size), (f"{10 * size:,}", ours, 10 * size)]
            jobs += [("peer", peer, 10 * size) for peer in peers if peer]
            for job in jobs[: 1 if arguments.small else None]:
                child = multiprocessing.get_context("fork").Process(
                    target=measure, args=(*job, size // 10, arguments.profile)
                )
                child.start()
                child.join()
            print()


if __name__ == "__main__":
    main()
