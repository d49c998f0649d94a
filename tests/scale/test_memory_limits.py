"""Memory checks under mocked cgroup files and rlimits."""

from types import SimpleNamespace

import psutil
import pytest

from discrim.core.runtime import memory
from discrim.core.runtime.errors import TooLargeError

resource = pytest.importorskip("resource")
GIGABYTE = 10**9


@pytest.fixture(autouse=True)
def mock_unlimited_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIGABYTE))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)


def assert_memory_limit(gigabytes, message):
    memory.require_memory(gigabytes * GIGABYTE / 8, "A fit", "")
    with pytest.raises(TooLargeError, match=f"{message}.* {gigabytes}.0 GB"):
        memory.require_memory(gigabytes * GIGABYTE / 8 + 1, "A fit", "")


def test_physical_memory_is_the_default_limit():
    assert_memory_limit(64, "this machine has")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2 * GIGABYTE}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 2 * GIGABYTE}),
        ("4:memory:/job\n3:cpu:/other\n0::/", {"memory/job/memory.limit_in_bytes": 2 * GIGABYTE}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 2 * GIGABYTE}),
    ],
)
def test_cgroup_limit_applies(tmp_path, membership, files):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert_memory_limit(2, "cgroup")


@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_soft_rlimit_applies(monkeypatch, name):
    limits, unlimited = {getattr(resource, name): 3 * GIGABYTE}, resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, unlimited), unlimited))
    assert_memory_limit(3, "ulimit")
