import os

import pytest

from zapq import UsageError, machine


@pytest.mark.parametrize(
    ("quota", "cores"), [("250000 100000", 3), ("max 100000", 64), ("9900000 100000", 64)]
)
def test_a_containers_quota_bounds_the_cores(quota, cores, tmp_path, monkeypatch):
    monkeypatch.delenv("ZAPQ_CORES", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert (machine.usable_cores(), machine.free_host_bytes()) == (cores, 1000)


@pytest.mark.parametrize("share", ["0", "two", "-1"])
def test_a_bad_share_of_cores_is_named(share, monkeypatch):
    monkeypatch.setenv("ZAPQ_CORES", share)
    with pytest.raises(UsageError, match="ZAPQ_CORES"):
        machine.usable_cores()
