"""How much more memory this process can have: the least that any limit leaves."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# A cgroup's limit, its usage, and the part of that which is only cache. Version 2, then 1.
_CGROUP_NAMES = (
    ("memory.max", "memory.current", "(?:in)?active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
)


def find_free_memory() -> float:
    """In bytes."""
    return max(min([_find_available(), *_list_left_in_cgroups(), *_list_left_in_rlimits()]), 0)


def describe_shortage(needed: float) -> str:
    """Empty where that many bytes are free."""
    if needed <= (free := find_free_memory()):
        return ""
    return f"needs about {_format_size(needed)} of memory, and {_format_size(free)} is free"


@contextlib.contextmanager
def limit_allocations() -> Iterator[None]:
    """Makes an allocation fail where it would otherwise get a process killed. Linux only."""
    used, free = _read_size(_PROC / "self/status", "VmData"), find_free_memory()
    if sys.platform != "linux" or not used or free == math.inf:
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + int(0.9 * free), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _format_size(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def _find_available() -> float:
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size.
        known = ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[2] if known else math.inf
    # macOS compresses and swaps, and tells only the total.
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _read_size(_PROC / "meminfo", "MemAvailable") or total // 2


def _list_left_in_cgroups() -> Iterator[int]:
    memberships = _read(_PROC / "self/cgroup")
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)$", memberships, re.M):
        limit_name, usage_name, cache_name = _CGROUP_NAMES[bool(controller)]
        # Any ancestor may set the limit. In a container, the root is the only one to be seen.
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controller / group
            if limit := _read_size(folder / limit_name):
                cache = _read_size(folder / "memory.stat", cache_name)
                yield limit - _read_size(folder / usage_name) + cache


def _list_left_in_rlimits() -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - _read_size(_PROC / "self/status", name)


def _read_size(path: Path, label: str = "") -> int:
    """The bytes on the lines with that label. 0 where there are none."""
    found = re.findall(rf"^{label}:?[ \t]*(\d+)( kB)?$", _read(path), re.M)
    return sum(int(number) * (1024 if unit else 1) for number, unit in found)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
