import os

import pytest

from tfthaw import cores
from tfthaw.runtime import sessions

V1 = "4:memory:/pod/a\n3:cpu,cpuacct:/pod/a\n2:cpuset:/\n0::/\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores, of which the process may run on 32."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({}, 32),
        ({"membership": "0::/\n", "cpu.max": "max 100000\n"}, 32),
        ({"membership": "0::/\n", "cpu.max": "200000 100000\n"}, 2),
        ({"membership": "0::/\n", "cpu.max": "10000 100000\n"}, 1),
        ({"membership": "0::/\n", "cpu.max": "4800000 100000\n"}, 32),
        ({"membership": "0::/pod/a\n", "pod/a/cpu.max": "8 1\n", "pod/cpu.max": "5 2\n"}, 3),
        ({"membership": V1, "cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"membership": V1, "cpu/pod/a/cpu.cfs_quota_us": "-1\n", "cpu/pod/a/cpu.cfs_period_us": "9\n"}, 32),
    ],
)
def test_default_threads_respect_affinity_and_quota(machine, files, wanted):
    for name, text in files.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(text)
    assert cores.usable_cores() == sessions._default_threads() == wanted
