import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import zapq
from zapq.deep import DeepConfig, hardware
from zapq.deep.images import ImageInput
from zapq.envs import Observations, make_task


def image_input(shape, **settings):
    (leaf,) = Observations.of(gym.spaces.Box(0, 255, shape, np.uint8)).images
    return ImageInput(leaf, DeepConfig(**settings))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(4, 84, 84), (3, 64, 96), (1, 51, 49), (2, 57, 48)])
def test_every_pixel_lands_in_its_patch_with_and_without_the_kernel(shape, standardize, dtype):
    torch.manual_seed(0)
    images, module = (
        torch.randint(256, (5, *shape)).byte(),
        image_input(shape, standardize=standardize),
    )
    module.observe(images)
    scaled = images / 255
    if standardize:
        scaled = (images - images.float().mean(0).round()) / images.float().std(
            0, correction=0
        ).max()
    expected = torch.zeros(5, *module.shape)
    for channel, row, column in np.ndindex(shape[0], 2, 4):
        pixels = scaled[:, channel, row::2, column::4]
        expected[:, 8 * channel + 4 * row + column, : pixels.shape[1], : pixels.shape[2]] = pixels
    for module.one_pass in (False, True):
        assert_close(module(images, dtype), expected.to(dtype))


class FaintDot(gym.Env):
    """One pixel of value 1, in the left or the right half of a large picture. Name its side."""

    observation_space = gym.spaces.Box(0, 255, (130, 390, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def picture(self, side):
        picture = np.zeros((130, 390, 1), np.uint8)
        picture[60, 100 + 200 * side] = 1
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.picture(self.side), {}

    def step(self, action):
        return self.picture(self.side), float(action == self.side), True, False, {}


def test_large_images_are_stored_shrunk_and_keep_a_faint_dot(tmp_path):
    settings = {"learning_starts": 40, "batch_size": 8, "hidden": (32,), "eval_every": 0}
    zapq.train(FaintDot, steps=300, final_episodes=0, out=tmp_path, **settings)
    run = zapq.resume(tmp_path, steps=500, env=FaintDot)
    assert [run.policy.act(FaintDot().picture(side)) for side in (0, 1)] == [0, 1]
    plan = hardware.replay_plan(run.policy.config, make_task(FaintDot))
    assert plan.parts == [((1, 65, 98), np.float16)]


def test_a_users_own_torso_gets_a_large_image_whole():
    module = image_input((3, 300, 200), torso=torch.nn.Flatten, standardize=False)
    images = torch.randint(256, (2, 3, 300, 200)).byte()
    assert_close(module(images, torch.float32), images / 255)
