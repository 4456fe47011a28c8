"""Steady-state steps a second on Atari: zapq's agents, Stable-Baselines3 and the bare emulator.

    python benchmarks/atari_speed.py --games Pong Breakout Seaquest --agents dqn rainbow fast

`dqn` and Stable-Baselines3 both make one update of 32 every 4 steps. The peer has 16 envs, which
is faster for it than its usual one.
"""

import argparse
import time
from contextlib import closing
from statistics import median

import zapq
from zapq.envs import make_task
from zapq.seeding import stream

WARM_UP_STEPS = 1_280
REPLAY_SIZE = 20_000


def zapq_speed(game, agent, steps, **settings):
    # Rows come every `steps`, so the second one covers steady learning alone.
    run = zapq.train(
        f"ALE/{game}-v5",
        agent,
        steps=2 * steps,
        log_every=steps,
        learning_starts=max(0, steps - WARM_UP_STEPS),
        replay_size=REPLAY_SIZE,
        epsilon=0.1,
        eval_every=0,
        final_episodes=0,
        **settings,
    )
    return run.rows[-1]["steps_per_second"]


def peer_speed(game, steps, envs, device):
    import ale_py  # noqa: F401 (registers the games)
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", n_envs=envs, seed=0), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=REPLAY_SIZE,
        learning_starts=WARM_UP_STEPS - 128,
        batch_size=32,
        train_freq=max(1, 4 // envs),
        gradient_steps=max(1, envs // 4),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device=device,
    )
    model.learn(WARM_UP_STEPS)
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - began)


def emulator_speed(game, steps, envs):
    rng = stream(0, "benchmark")
    with closing(make_task(f"ALE/{game}-v5").open(envs, rng, training=True)) as games:
        began = time.perf_counter()
        for _ in range(steps // envs):
            games.step(rng.integers(games.spaces.actions.count, size=envs))
        return games.steps / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["Pong"])
    parser.add_argument("--agents", nargs="+", default=["dqn"])
    parser.add_argument("--steps", type=int, default=1_920, help="use 64,000 on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--peer-envs", type=int, default=16)
    options = parser.parse_args()
    hardware = {"device": options.device, "precision": options.precision}
    for game in options.games:
        # Taking turns lets a slow spell of the machine fall on all alike.
        speeds = {name: [] for name in ["Stable-Baselines3", *options.agents]}
        for _ in range(options.rounds):
            peer = peer_speed(game, options.steps // 2, options.peer_envs, options.device)
            speeds["Stable-Baselines3"].append(peer)
            for agent in options.agents:
                speeds[agent].append(zapq_speed(game, agent, options.steps, **hardware))
        print(f"{game}: emulator alone {emulator_speed(game, options.steps, envs=16):,.0f} steps/s")
        for name, rounds in speeds.items():
            ratio = median(rounds) / median(speeds["Stable-Baselines3"])
            each = ", ".join(f"{speed:,.0f}" for speed in rounds)
            print(f"  {name}: {median(rounds):,.0f} steps/s ({each}), {ratio:.2f}×", flush=True)


if __name__ == "__main__":
    main()
