"""Reject a computation before it starts if it cannot fit in memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from discrim.core.runtime.errors import TooLargeError

if sys.platform != "win32":
    import resource

MAX_UNCHECKED_BYTES = 2**28
CGROUP_MEMBERSHIP_FILE, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(value_count: float, description: str, advice: str) -> None:
    """Raise `TooLargeError` if `value_count` float64 values exceed the memory that this process may use."""
    required_bytes = 8 * value_count
    if required_bytes <= MAX_UNCHECKED_BYTES:
        return
    limit_bytes, limit_description = find_memory_limit()
    if required_bytes > limit_bytes:
        required, limit = f"{required_bytes / 1e9:,.1f} GB", f"{limit_bytes / 1e9:,.1f} GB"
        raise TooLargeError(
            f"{description} needs about {required} of memory, and {limit_description} {limit}. {advice}"
        )


def find_memory_limit() -> tuple[int, str]:
    """Return the smallest of the physical memory, cgroup limits and rlimits in bytes, and a phrase that names it."""
    limits = [(psutil.virtual_memory().total, "this machine has")]
    limits += [(limit, "this container or job (cgroup) is limited to") for limit in _read_cgroup_limits()]
    if sys.platform != "win32":
        for kind, option in [(resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")]:
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limits.append((limit, f"this process (ulimit {option}) is limited to"))
    return min(limits, key=lambda limit: limit[0])


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroups (v1 and v2) and their ancestors. A container's is at the root."""
    try:
        memberships = CGROUP_MEMBERSHIP_FILE.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        for directory in [cgroup, *cgroup.parents]:
            with suppress(OSError, ValueError):  # The directory is not mounted, or the limit is "max".
                yield int((CGROUP_ROOT / controllers / directory / file_name).read_text())
