from types import SimpleNamespace

import psutil
import pytest

from evalgate.sandbox.capacity import MEMORY_PER_RUN, engine_capacity, own_capacity
from tests.support import write_files

GB = 1 << 30


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=20 * GB))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)


def v2(path, limit="max", used=0, cache=0, cpu="max 100000"):
    files = {"memory.max": limit, "memory.current": used, "cpu.max": cpu}
    files["memory.stat"] = f"anon 1\ninactive_file {cache}\nactive_file 0"
    return {f"sys/fs/cgroup/{path}/{name}": f"{value}\n" for name, value in files.items()}


def v1(path, limit=2**63 - 4096, used=0, cache=0, quota=-1):
    memory = {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": f"total_inactive_file {cache}"}
    cpu = {"cfs_quota_us": quota, "cfs_period_us": 100000}
    return {
        **{f"sys/fs/cgroup/memory/{path}/memory.{name}": f"{value}\n" for name, value in memory.items()},
        **{f"sys/fs/cgroup/cpu,cpuacct/{path}/cpu.{name}": f"{value}\n" for name, value in cpu.items()},
    }


V1 = "5:memory:/a/b\n4:cpu,cpuacct:/a/b\n1:name=systemd:/a/b\n0::/a/b\n"
TREES = {
    "v2, no limit": ("0::/a/b\n", v2("a/b"), 8, 20 * GB),
    "v2, 1 GB": ("0::/a/b\n", v2("a/b", GB, GB // 4, cpu="150000 100000"), 2, GB * 3 // 4),
    "v2, the parent is tighter": ("0::/a/b\n", v2("a/b", 8 * GB) | v2("a", 2 * GB, GB, cpu="50000 100000"), 1, GB),
    "v2, full of file cache": ("0::/\n", v2(".", GB, GB, GB // 2), 8, GB // 2),
    "v2, larger than the machine": ("0::/\n", v2(".", 64 * GB, cpu="1600000 100000"), 8, 20 * GB),
    "v1, no limit": (V1, v1("a/b"), 8, 20 * GB),
    "v1, 1 GB": (V1, v1("a/b", GB, GB // 2, GB // 4, quota=300000), 3, GB * 3 // 4),
    "v1, in a container that sees only its own group": (V1, v1(".", GB, quota=100000), 1, GB),
    "no cgroup files": ("0::/a\n", {}, 8, 20 * GB),
}


@pytest.mark.parametrize(("membership", "files", "processors", "free"), TREES.values(), ids=TREES)
def test_own_capacity_is_the_tightest_limit(tmp_path, membership, files, processors, free):
    write_files(tmp_path, {"proc/self/cgroup": membership, **files})
    capacity = own_capacity(tmp_path)
    assert (capacity.processors, capacity.free_memory()) == (processors, free)


def test_free_memory_is_read_afresh(tmp_path):
    write_files(tmp_path, {"proc/self/cgroup": "0::/\n", **v2(".", 2 * GB)})
    capacity = own_capacity(tmp_path)
    write_files(tmp_path, v2(".", 2 * GB, GB))
    assert capacity.free_memory() == GB


def test_a_system_without_proc_or_affinity_has_the_whole_machine(tmp_path, monkeypatch):
    monkeypatch.delattr("os.sched_getaffinity")
    monkeypatch.setattr("os.cpu_count", lambda: 10)
    capacity = own_capacity(tmp_path)
    assert (capacity.processors, capacity.free_memory()) == (10, 20 * GB)


@pytest.mark.parametrize(
    ("memory", "shares_kernel", "free"),
    [
        (40 * GB, True, 20 * GB),
        (5 * GB, False, 4 * GB - 3 * MEMORY_PER_RUN),
        (100 * GB, False, 80 * GB - 3 * MEMORY_PER_RUN),
    ],
)
def test_this_machines_memory_counts_only_for_an_engine_on_its_kernel(memory, shares_kernel, free):
    capacity = engine_capacity(3, memory, shares_kernel, lambda: 3)
    assert (capacity.processors, capacity.free_memory()) == (3, free)
