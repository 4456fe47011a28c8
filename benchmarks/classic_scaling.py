"""Each classical feature on a small and a ten times larger input, beside a peer or a ceiling.

python benchmarks/classic_scaling.py [WORD ...]

Only the rows that contain a WORD are run. Each cell runs in a process forked from a warm one, and
gives its CPU seconds, the memory that it added, and the CPU seconds of the reference.
"""

import multiprocessing
import resource
import sys
from functools import partial
from time import process_time

import gymnasium as gym
import numpy as np
import scipy.linalg
from numba import njit

import zapq
from zapq import classic, sa
from zapq.mdp import MDP, gridworld, sample_start, sample_transition

STEPS, LIVE_STEPS, SAMPLES = 1_000_000, 32_000, 100_000
UNSCORED = {"eval_every": 0, "final_episodes": 0}


def random_model(states, actions=4, outcomes=4):
    rng, pair = np.random.default_rng(0), np.repeat(np.arange(states * actions), outcomes)
    following, rewards = rng.integers(states, size=len(pair)), rng.normal(size=len(pair))
    ends = rng.random(len(pair)) < 0.01
    return MDP.from_transitions(*np.divmod(pair, actions), following, 1 / outcomes, rewards, ends)


def room(states):
    side = round(states**0.5)
    rows = ["S".ljust(side, "."), *["." * side] * (side - 2), "G".rjust(side, ".")]
    return gridworld("\n".join(rows), slip=0.1)


@njit
def bare_q_learning(model, steps, rng):
    q, state = np.zeros(model.available.shape), sample_start(model, rng)
    for _ in range(steps):
        action = int(rng.random() * q.shape[1]) if rng.random() < 0.05 else q[state].argmax()
        following, reward, ended = sample_transition(model, state, action, rng)
        target = reward if ended else reward + 0.99 * q[following].max()
        q[state, action] += 0.1 * (target - q[state, action])
        state = sample_start(model, rng) if ended else following
    return q


def bare_env(name, steps):
    env = gym.make(name).unwrapped
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    for step, action in enumerate(actions.tolist(), 1):
        if env.step(action)[2] or step % 200 == 0:
            env.reset()


def on_model(agent, make_model, size):
    model = make_model(size)
    bare = partial(bare_q_learning, model.simulator, STEPS, np.random.default_rng(0))
    return partial(zapq.train, model, agent, steps=STEPS), bare


def on_env(name, agent, steps=LIVE_STEPS, **settings):
    ours = partial(zapq.train, name, agent, steps=steps, **settings, **UNSCORED)
    return ours, partial(bare_env, name, steps)


def with_features(method, size):
    model, rng = random_model(3_000, 1), np.random.default_rng(0)
    psi, visited = rng.normal(size=(3_000, size)), rng.integers(3_000, size=(50, SAMPLES // 50))

    def matrix_products():
        matrix = sum(psi[x].T @ (0.9 * psi[np.roll(x, 1)] - psi[x]) for x in visited)
        return np.linalg.solve(matrix, psi[0])

    options = {"discount": 0.9, "steps": SAMPLES, "method": method, "features": psi}
    ours = partial(classic.predict, model, np.zeros(3_000, int), **options)
    return ours, None if method == "td" else matrix_products


def table_lstd(states):
    options = {"discount": 0.9, "steps": SAMPLES, "method": "lstd"}
    matrix = np.random.default_rng(0).random((states, states))
    ours = partial(classic.predict, random_model(states, 1), np.zeros(states, int), **options)
    return ours, partial(np.linalg.solve, matrix, matrix[0])


def td_theory(make_model, states):
    model, rng = make_model(states), np.random.default_rng(0)
    policy, psi = np.full(model.available.shape, 0.25), rng.normal(size=(model.n_states, 10))
    return partial(classic.td_theory, model, policy, psi, 0.9, 0.5), None


def q_covariance(pairs):
    model = random_model(pairs // 4, outcomes=8)
    theory = classic.q_learning_theory(model, 0.9)
    lyapunov = partial(scipy.linalg.solve_continuous_lyapunov, theory.jacobian, theory.noise)
    return lambda: classic.q_learning_theory(model, 0.9).covariance(1e7), lyapunov


def replications(runs):
    model, config = random_model(10), classic.QLearningConfig()
    bare = partial(bare_q_learning, model.simulator, runs * 10_000, np.random.default_rng(0))
    return partial(classic.replicate, model, config, runs=runs, at=[10_000], threads=1), bare


def root(gain, size):
    samples, slope = np.random.default_rng(0).normal(size=(5_000, size)), -np.eye(size)

    def numpy_loop():
        theta, matrix = np.zeros(size), slope.copy()
        for n, x in enumerate(samples, 1):
            if isinstance(gain, sa.Scalar):
                theta += (x - theta) / n
            else:
                matrix += (n + 1) ** -0.85 * (slope - matrix)
                theta -= np.linalg.solve(matrix, x - theta) / n

    options = {"jacobian": lambda theta, x: slope, "gain": gain}
    ours = partial(sa.find_root, lambda theta, x: x - theta, samples, np.zeros(size), **options)
    return ours, numpy_loop


def rows():
    """A title, a function from a size to zapq's job and the reference's, and the two sizes."""
    many_actions, many_outcomes = partial(random_model, 100), partial(random_model, 1_000, 2)
    for agent in ("q-learning", "zap"):
        yield f"{agent}, random states", partial(on_model, agent, random_model), 10_000, 100_000
        yield f"{agent}, grid states", partial(on_model, agent, room), 10_000, 100_000
        yield f"{agent}, actions", partial(on_model, agent, many_actions), 50, 500
    yield "zap, outcomes", partial(on_model, "zap", many_outcomes), 100, 1_000
    for agent in ("sarsa", "double-q", "monte-carlo", "speedy-q"):
        yield f"{agent}, random states", partial(on_model, agent, random_model), 10_000, 100_000
    yield "zap, live Taxi, steps", partial(on_env, "Taxi-v4", "zap"), 32_000, 320_000
    for agent, features, *sizes in [
        ("sarsa", "tiles", 8, 27),
        ("zap", "tiles", 2, 8),
        ("zap", "fourier", 4, 15),
    ]:
        job = partial(on_env, "MountainCar-v0", agent, features=features)
        yield f"{agent}, live {features}, resolution", lambda n, job=job: job(resolution=n), *sizes
    for method in ("td", "lstd", "zap"):
        yield f"predict {method}, dense features", partial(with_features, method), 50, 500
    yield "predict lstd, table states", table_lstd, 300, 3_000
    yield "td_theory, random states", partial(td_theory, random_model), 3_000, 30_000
    yield "td_theory, grid states", partial(td_theory, room), 3_000, 30_000
    yield "q_learning_theory, pairs", q_covariance, 100, 1_000
    yield "replicate, runs", replications, 100, 1_000
    for gain in (sa.Scalar(), sa.PolyakRuppert(), sa.Zap(), sa.BatchedZap(), sa.LeastSquares()):
        yield f"find_root {type(gain).__name__}, parameters", partial(root, gain), 10, 100


def measured(job):
    """CPU seconds, and megabytes beyond those in use before."""

    def measure():
        before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, process_time()
        job()
        after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        results.put((process_time() - began, (after - before) / 1e3))

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=measure)
    child.start()
    child.join()
    assert child.exitcode == 0
    return results.get()


def main():
    bare_q_learning(random_model(2).simulator, 1, np.random.default_rng(0))
    for title, make_jobs, *sizes in rows():
        if sys.argv[1:] and not any(word in title for word in sys.argv[1:]):
            continue
        make_jobs(sizes[0])[0]()  # Loads the compiled code.
        print(f"{title:37}", end="")
        for size in sizes:
            ours, reference = make_jobs(size)
            seconds, megabytes = measured(ours)
            beside = f"vs {measured(reference)[0]:5.2f} s" if reference else ""
            print(
                f"|{size:8,} {seconds:5.2f} s {megabytes:4.0f} MB {beside:11}", end="", flush=True
            )
        print()


if __name__ == "__main__":
    main()
