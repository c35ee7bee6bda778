from pathlib import Path

import pytest

import nnet
from nnet._support import cgroups, threads


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/job/task", {"job/cpu.max": "300000 100000", "job/task/cpu.max": "max 100000"}, [3]),
        (
            "3:memory:/\n2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("", {}, []),
    ],
)
def test_quotas_are_read_from_either_kind_of_cgroup(membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert cgroups.cpu_quotas(Path("membership").resolve(), Path()) == quotas


def test_the_budget_is_the_least_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "allowed_cores", lambda: set(range(12)))
    monkeypatch.setattr(threads, "cpu_quotas", lambda: [64])
    assert threads.cpu_budget().threads == 12
    monkeypatch.setattr(threads, "cpu_quotas", lambda: [64, 2.5])
    assert threads.cpu_budget() == (3, "the container's CPU quota")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert threads.cpu_budget() == (2, "OMP_NUM_THREADS")
    assert threads.cpu_budget(5).threads == 5
    with pytest.raises(nnet.Error, match="from 1 to 1,024"):
        threads.cpu_budget(0)
