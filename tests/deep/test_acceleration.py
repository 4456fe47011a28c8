"""What CUDA needs of the learner, checked without a GPU; and on one, where there is one."""

from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from toy_envs import Catch, Nim

import zapq
from zapq.deep import acceleration
from zapq.envs import make_task
from zapq.presets import PRESETS
from zapq.replay import Transitions

AGENTS = ["dqn", "dueling", "fast", "c51", "qr", "iqn", "rainbow", "munchausen"]
SHORT = {"steps": 400, "learning_starts": 100, "final_episodes": 0, "eval_every": 0}


def atari_learner_and_block(name, device):
    config = PRESETS[name].atari.but(
        device=device, precision="bfloat16", batch_size=2, compile=True
    )
    learner = config.make_learner(make_task("ALE/Pong-v5").spaces)
    with torch.device(device):
        frames, mask = (torch.zeros(4, 4, 84, 84, dtype=torch.uint8),), torch.ones(4, 6).bool()
        action, ones = torch.zeros(4).long(), torch.ones(4)
    return learner, Transitions(frames, mask, action, ones, ones, frames, mask, action, ones)


class NoHostReads(TorchDispatchMode):
    """Fails on any operation that would wait for a GPU or give a shape that depends on data."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *operation.tags
        }, operation
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", AGENTS)
def test_acting_and_learning_never_read_back_from_the_device(name):
    learner, block = atari_learner_and_block(name, "cpu")
    with NoHostReads():
        assert learner.preferences(block.observation).shape == (4, 6)
        assert learner.learn(block)[0].shape == (2,)
        with pytest.raises(AssertionError):
            block.reward.sum().item()


@pytest.mark.parametrize("name", ["dqn", "fast", "iqn", "rainbow", "munchausen"])
def test_each_function_compiles_as_one_graph(name):
    torch._dynamo.reset()
    learner, block = atari_learner_and_block(name, "cpu")
    for owner, function in acceleration._compilable(learner):
        compiled = torch.compile(getattr(owner, function), fullgraph=True, backend="eager")
        setattr(owner, function, compiled)
    assert learner.preferences(block.observation).isfinite().all()
    assert learner.learn(block)[0].isfinite().all()


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the same memory, with no Python."""

    def __init__(self):
        super().__init__()
        self.recorded = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        # Detached aliases stay as they are when autograd later reshapes a tensor in place.
        alias = partial(tree_map, lambda x: x.detach() if torch.is_tensor(x) else x)
        self.recorded.append((operation, *alias((args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, old in self.recorded:
            for fixed, new in zip(
                tree_leaves(old), tree_leaves(operation(*args, **kwargs)), strict=True
            ):
                if torch.is_tensor(fixed) and fixed.data_ptr() != new.data_ptr():
                    fixed.copy_(new)


@pytest.mark.parametrize(("name", "env"), [("fast", Nim), ("rainbow", Catch)])
def test_a_captured_run_equals_a_plain_one(name, env, monkeypatch):
    settings = SHORT | {"device": "cpu", "precision": "float32", "final_learning_rate": 0.0}
    settings |= {"learning_rate_steps": 500, "overlap": True, "updates_per_step": 0.075, "envs": 20}
    plain = zapq.train(env, name, **settings)

    graphs = []

    @contextmanager
    def record(graph, **_):
        graphs.append(graph)
        with graph:
            yield

    stream = SimpleNamespace(wait_stream=lambda _: None)
    for function in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, function, lambda: stream)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda _: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", record)
    monkeypatch.setattr(acceleration, "_can_capture", lambda _: True)
    captured = zapq.train(env, name, **settings)

    assert len(graphs) == 3  # Acting, and blocks of one and of two updates.
    np.testing.assert_equal(captured.policy.arrays(), plain.policy.arrays())


def test_a_failure_to_compile_changes_nothing_but_the_speed(monkeypatch):
    def broken(graph, example_inputs):
        raise OSError("no C compiler")

    torch._dynamo.reset()
    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_with(f, backend=broken))
    with pytest.warns(UserWarning, match="goes on uncompiled"):
        run = zapq.train("CartPole-v1", compile=True, **SHORT)
    np.testing.assert_equal(run.policy.arrays(), zapq.train("CartPole-v1", **SHORT).policy.arrays())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:.*the run goes on")
@pytest.mark.parametrize("replay_device", ["device", "host"])
@pytest.mark.parametrize("name", AGENTS)
def test_on_a_gpu_runs_are_captured_resume_exactly_and_load_on_the_cpu(
    name, replay_device, tmp_path
):
    torch._dynamo.reset()
    settings = SHORT | {"device": "cuda", "replay_size": 2000, "replay_device": replay_device}
    whole = zapq.train("ALE/Pong-v5", name, **settings | {"steps": 1280})
    zapq.train("ALE/Pong-v5", name, out=tmp_path, **settings)
    zapq.resume(tmp_path, steps=1280)
    np.testing.assert_equal(zapq.load(tmp_path).policy.arrays(), whole.policy.arrays())
