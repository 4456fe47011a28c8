"""What this process may use of the machine."""

import math
import os
from pathlib import Path

import psutil

from zapq.errors import UsageError

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may keep busy, or its share of them in `ZAPQ_CORES`."""
    if share := os.environ.get("ZAPQ_CORES"):
        if not share.isdigit() or not int(share):
            raise UsageError(f"ZAPQ_CORES must be a whole number above 0, not {share!r}.")
        return int(share)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees all of its host's cores, and threads beyond its quota only stall each other.
    quota_us, period_us = _container_limit("cpu.max") or (cores or 1, 1)
    return min(cores or 1, math.ceil(quota_us / period_us))


def free_host_bytes() -> int:
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    """The numbers in one of Linux's cgroup files; none where there is no limit."""
    words = (_CGROUP / name).read_text().split() if (_CGROUP / name).exists() else []
    return [] if "max" in words else list(map(int, words))
