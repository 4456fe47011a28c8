"""The arithmetic of acting and learning: tensors in, tensors out, on any device.

Neither reads a value back to the host or branches on one, so CUDA can capture both.
"""

from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from zapq.deep.config import DeepConfig
from zapq.deep.descent import Descent, OnePassDescent
from zapq.deep.losses import LOSSES, Loss
from zapq.deep.network import Network, trainable
from zapq.deep.optimizers import OPTIMIZERS, flatten
from zapq.deep.running import refresh, running_copy
from zapq.deep.targets import Greedy, Munchausen, Target, Values, sarsa
from zapq.envs import Spaces
from zapq.replay import Transitions

_WEIGHTS_WORTH_NUMBA = 500_000


class Learner(nn.Module):
    """Its `state_dict` is all that it has learned."""

    epsilon: Tensor

    def __init__(self, config: DeepConfig, spaces: Spaces) -> None:
        super().__init__()
        self.config = config
        self.device = torch.device(config.device)
        self.dtype = torch.bfloat16 if config.precision == "bfloat16" else torch.float32
        self.rule = _make_target(config)
        self.penalty = _make_loss(config)

        self.online = Network(config, spaces).to(self.device)
        self.target = self._follower()
        self.average = self._follower() if config.average_updates else None
        self._weights = {network: flatten(trainable(network)) for network in self.networks}
        self.weights = self._weights[self.online]
        for follower in self.networks[1:]:
            # A user's dropout or batch statistics belong to the online network's updates alone.
            _set_training(follower.requires_grad_(False).training_only, False)
        self.optimizer = OPTIMIZERS[config.optimizer](len(self.weights), config.optimizer_epsilon)
        self.optimizer.to(self.device)
        self.register_buffer("epsilon", torch.zeros((), device=self.device))
        self.set_schedules(0)

        eager_cpu = self.device.type == "cpu" and not config.compile
        self.uses_kernels = one_pass = eager_cpu and len(self.weights) >= _WEIGHTS_WORTH_NUMBA
        copied = eager_cpu and not config.has_own_arithmetic
        self._rounded = copied and one_pass and self.dtype == torch.bfloat16
        self._running = {
            network: running_copy(network, self._rounded) if copied else network
            for network in (self.online, self.target)
        }
        """Each network as it is run."""
        for part in self.online.inputs:
            part.one_pass = one_pass
        self.descend = (OnePassDescent if one_pass else Descent)(
            config, self._running[self.online], self.weights, self.optimizer
        )

    @property
    def networks(self) -> list[Network]:
        return [net for net in (self.online, self.target, self.average) if net is not None]

    def preferences(self, observation: tuple[Tensor, ...]) -> Tensor:
        """[B, A] numbers that rank the actions."""
        online = self._running[self.online]
        with torch.no_grad(), self._mixed_precision():
            _set_training(online.training_only, False)
            features = online.torso.forward(online.prepare(observation, self.dtype))
            preferences = online.head.preferences(features).float()
            _set_training(online.training_only, True)
        return preferences

    def learn(self, block: Transitions) -> tuple[Tensor, Tensor]:
        """One update for each batch of `block`; returns their losses, and every sample's error.

        The targets of the whole block come first, in one pass.
        """
        size = self.config.batch_size
        targets, inputs = self.targets(block)
        losses, errors = [], []
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            loss, error = self.loss(
                tuple(x[rows] for x in inputs) if isinstance(inputs, tuple) else inputs[rows],
                block.action[rows],
                targets[rows],
                None if block.weight is None else block.weight[rows],
            )
            self.descend(loss)
            losses.append(loss.detach())
            errors.append(error)
        self._follow_softly(len(losses))
        return torch.stack(losses), torch.cat(errors)

    def targets(self, batch: Transitions) -> tuple[Tensor, Any]:
        """The targets, and the torso's inputs for the states that they belong to."""
        online, target = self._running.values()
        with torch.no_grad():
            inputs = online.prepare(batch.observation, self.dtype)
            next_inputs = online.prepare(batch.next_observation, self.dtype)

            def outputs(network: Network, x: Any) -> Tensor:
                with self._mixed_precision():
                    return network.head.forward(network.torso.forward(x)).float()

            next_outputs = outputs(target, next_inputs)
            values = Values(
                next_target=target.head.q_values(next_outputs),
                next_online=lambda: online.head.q_values(outputs(online, next_inputs)),
                current_target=lambda: target.head.q_values(outputs(target, inputs)),
                epsilon=self.epsilon,
            )
            _set_training(online.training_only, False)
            backup = self.rule(batch._replace(reward=batch.reward / online.value_scale), values)
            _set_training(online.training_only, True)
            return target.head.targets(next_outputs, backup), inputs

    def loss(
        self, inputs: Any, action: Tensor, targets: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        online = self._running[self.online]
        with self._mixed_precision():
            features = online.torso.forward(inputs)
            losses, errors = online.head.losses(features, action, targets, self.penalty)
        return (losses if weight is None else losses * weight).mean(), errors

    def follow(self, follower: Network, share: float = 1.0) -> None:
        """Move the target or the average `share` of the way to the online network."""
        self._weights[follower].lerp_(self.weights, share)
        self._refresh(follower)
        for theirs, ours in zip(follower.own_parts, self.online.own_parts, strict=True):
            for copy, buffer in zip(theirs.buffers(), ours.buffers(), strict=True):
                copy.copy_(buffer)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of all that it has learned, which `load_state_dict` puts back in place."""
        return {name: value.clone() for name, value in self.state_dict().items()}

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        result = super().load_state_dict(*arguments, **options)
        for network in self._running:
            self._refresh(network)
        return result

    def set_schedules(self, steps: int) -> None:
        self.optimizer.learning_rate.fill_(self.config.learning_rate_at(steps))
        self.epsilon.fill_(self.config.epsilon_at(steps))

    def set_value_scale(self, scale: float) -> None:
        """Change the head's units. If they grow, shrink its outputs to keep the values."""
        factor = min(1.0, float(self.online.value_scale) / scale)
        for network in self.networks:
            network.head.rescale(factor)
            network.value_scale.fill_(scale)

    def _follow_softly(self, updates: int) -> None:
        if self.config.target_rate:
            self.follow(self.target, 1 - (1 - self.config.target_rate) ** updates)
        if self.average is not None:
            self.follow(self.average, 1 - (1 - 1 / self.config.average_updates) ** updates)

    def _refresh(self, network: Network) -> None:
        if self._rounded and network in self._running:
            refresh(self._running[network], network)

    def _follower(self) -> Network:
        follower = deepcopy(self.online)
        follower.inputs = self.online.inputs
        return follower

    def _mixed_precision(self) -> AbstractContextManager:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)


def _set_training(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        module.training = training


def _make_loss(config: DeepConfig) -> Loss:
    if config.loss == "auto":
        return LOSSES["absolute" if config.head in ("quantile", "implicit") else "squared"]
    return LOSSES[config.loss] if isinstance(config.loss, str) else config.loss


def _make_target(config: DeepConfig) -> Target:
    if not isinstance(config.target, str):
        return config.target
    if config.target == "munchausen":
        return Munchausen(config.temperature, config.munchausen_weight, config.double)
    return sarsa if config.target == "sarsa" else Greedy(config.double)
