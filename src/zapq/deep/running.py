"""The form in which a CPU runs one of zapq's own networks while it learns."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from zapq.deep.network import Network
from zapq.deep.torsos import NormedReLU


def running_copy(network: Network, rounded: bool) -> Network:
    """A copy that shares `network`'s tensors, but for the hidden layers' if those are `rounded`.

    Without bfloat16 weights, every pass would round them anew, and every gradient be widened again.
    """
    shared: dict[int, Any] = {id(x): x for x in (network.inputs, *network.buffers())}
    for name, x in network.named_parameters():
        rounds = rounded and ".output." not in name and ".norms." not in name
        shared[id(x)] = nn.Parameter(x.detach().bfloat16(), x.requires_grad) if rounds else x
    copy = deepcopy(network, shared)
    for module in (copy, *copy.torso.modules(), *copy.head.modules()):
        # A module finds its members only after a failed lookup, which a small network feels.
        vars(module).update(module._parameters | module._buffers | module._modules)
        if isinstance(module, NormedReLU):
            module.one_pass = rounded
    return copy


def refresh(copy: Network, network: Network) -> None:
    """Round `network`'s weights into its running copy again."""
    with torch.no_grad():
        for running, exact in zip(copy.parameters(), network.parameters(), strict=True):
            if running is not exact:
                running.copy_(exact)
