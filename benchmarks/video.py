"""`zapq watch` on long and large videos, beside only rendering and encoding the same steps.

    OMP_NUM_THREADS=1 python benchmarks/video.py [WORD...]

Times are CPU times. The bare loop plays at random, draws no Q-values, and has PyAV encode the scene
at the size, codec and quality that zapq uses. Given WORDs, only the cases whose names hold one of
them run.
"""

import sys
import tempfile
import time
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
from usage import zapq_usage

import zapq


class Scroll(gym.Env):
    """A picture of coloured blocks that slides, and costs nothing to render."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(6)

    def __init__(self, height, width, render_mode=None):
        self.render_mode, self._height = render_mode, height
        blocks = np.random.default_rng(0).integers(256, size=(height // 20, width // 40, 3))
        self._picture = blocks.astype(np.uint8).repeat(40, axis=0).repeat(40, axis=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self.step(0)[0], {}

    def step(self, action):
        self._steps += 1
        return self.np_random.uniform(-1, 1, 4).astype(np.float32), 1.0, False, False, {}

    def render(self):
        return self._picture[self._steps % self._height :][: self._height]


SCROLL = f"{__file__}:Scroll"
SMALL, LARGE = {"height": 400, "width": 600}, {"height": 1080, "width": 1920}
CASES = {
    "MP4, 600 × 400, 300 steps": (SCROLL, SMALL, (600, 400), 300, ".mp4"),
    "MP4, 600 × 400, 3,000 steps": (SCROLL, SMALL, (600, 400), 3_000, ".mp4"),
    "MP4, 1920 × 1080, 300 steps": (SCROLL, LARGE, (960, 540), 300, ".mp4"),
    "GIF, 600 × 400, 300 steps": (SCROLL, SMALL, (600, 400), 300, ".gif"),
    "MP4, Enduro, 1,000 steps": ("ALE/Enduro-v5", {}, (480, 420), 1_000, ".mp4"),
}


def bare(env, steps, size, path):
    is_gif = path.suffix == ".gif"
    with av.open(path, "w") as video:
        quality = {} if is_gif else {"preset": "ultrafast", "crf": "24"}
        stream = video.add_stream("gif" if is_gif else "libx264", 10, quality)
        stream.width, stream.height = size
        stream.pix_fmt = "rgb8" if is_gif else "yuv420p"
        env.reset(seed=0)
        for _ in range(steps):
            env.step(env.action_space.sample())
            video.mux(stream.encode(av.VideoFrame.from_numpy_buffer(env.render(), format="rgb24")))
        video.mux(stream.encode())


def seconds(call, *arguments, **options):
    began = time.process_time()
    call(*arguments, **options)
    return time.process_time() - began


def measure(name, folder):
    env, kwargs, shown, steps, suffix = CASES[name]
    run, path = folder / "run", folder / f"play{suffix}"
    quick = {"steps": 8, "envs": 1, "replay_size": 100, "eval_every": 0, "final_episodes": 0}
    policy = zapq.train(env, "fast", env_kwargs=kwargs, out=run, **quick).policy
    command = zapq_usage("watch", run, "--env", env, "--out", path, "--max-episode-steps", steps)
    call = seconds(zapq.watch, policy, env, path, env_kwargs=kwargs, max_episode_steps=steps)
    played = Scroll(**kwargs) if kwargs else gym.make(env, render_mode="rgb_array")
    ceiling = seconds(bare, played, steps, shown, folder / f"bare{suffix}")
    print(
        f"{name:28} command {command}; call {call:4.1f} s, bare {ceiling:4.1f} s; "
        f"{path.stat().st_size / 1e6:.1f} MB",
        flush=True,
    )


if __name__ == "__main__":
    for name in CASES:
        if any(word in name for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as scratch:
                measure(name, Path(scratch))
