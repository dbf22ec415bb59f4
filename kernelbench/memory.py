"""Refusing work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_NOT_WORTH_ASKING = 2**26


def available_bytes() -> int:
    """Free memory, or the container's limit less this process if that is smaller."""
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    if limit.isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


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
