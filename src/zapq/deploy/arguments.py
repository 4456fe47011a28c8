"""A check that `export`, `watch` and `record` share."""

from typing import Any

from zapq.errors import UsageError
from zapq.training import Policy


def require_policy(policy: Any, caller: str) -> None:
    if not isinstance(policy, Policy):
        raise UsageError(f"{caller} takes a policy, such as run.policy, not {policy!r}.")
