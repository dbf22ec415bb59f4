"""Refusing work that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: For cgroup v2 and v1: the folder, the files of the limit and the usage, and the prefix of counts.
_VERSIONS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_NOT_WORTH_ASKING = 2**26


def available_bytes() -> int:
    """Free memory, or the room under a limit on this process if that is less."""
    return max(0, min([psutil.virtual_memory().available, *_under_ulimit(), *_under_cgroups()]))


def _under_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


def _under_cgroups() -> Iterator[int]:
    """Slurm limits a job, which is an ancestor of the process's own group."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        for name in _VERSIONS.keys() & controllers.split(","):
            root, limit, usage, prefix = _VERSIONS[name]
            own = Path(group.lstrip("/"))
            for folder in (_CGROUPS / root / level for level in (own, *own.parents)):
                with suppress(OSError, ValueError):  # The group is hidden, or its limit is "max".
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    yield room + _cached(folder, prefix)


def _cached(folder: Path, prefix: str) -> int:
    """Files that were read count as used, but give way when memory is needed."""
    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GB" if size >= 2**30 else f"{size / 2**20:,.1f} MB"


def require(size: float, task: str, advice: str = "", free: int | None = None) -> None:
    """Raise ``MemoryError`` unless ``size`` bytes are free, by default in main memory."""
    if size > _NOT_WORTH_ASKING and size > (
        available := available_bytes() if free is None else free
    ):
        raise MemoryError(
            f"{task} needs {size_text(size)} of memory, but {size_text(available)} is available. "
            f"{advice}".strip()
        )
