"""Which parts of a kernel see a table's text columns, and which see its numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernelbench.kernels.sample import Sample


def share_columns(kernels: Sequence[Any], sample: Sample) -> None:
    """Give each part that has no ``columns`` those of the kind that it reads, in place.

    No text column may be taken for numbers, or be left out without the user's saying so.
    """
    if not sample.levels:
        return
    names = sample.names or [str(j) for j in range(len(sample.levels))]
    read: set[str] = set()
    passed_over: set[str] = set()

    def visit(kernel: Any, given: Sample) -> None:
        seen: Any = kernel._selected(given)
        if not seen.levels:
            return
        text = {name for name, levels in zip(seen.names, seen.levels, strict=True) if levels}
        if not kernel.reads_columns:
            for part in kernel.parts:
                visit(part, seen)
            return
        (read if kernel.reads_text else passed_over).update(text)
        own = [j for j, levels in enumerate(seen.levels) if bool(levels) == kernel.reads_text]
        if not kernel.reads_text and (kernel.columns is not None or not own):
            raise _unread(min(text))
        if kernel.columns is None and len(own) < len(seen.levels):
            kernel.columns = [seen.names[j] for j in own] if sample.names else own

    for kernel in kernels:
        visit(kernel, replace(sample, names=names))
    if unread := passed_over - read:
        raise _unread(min(unread))


def _unread(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} holds text, which only kernels.Categorical can read. Use a kernel such "
        'as "rbf * categorical", or leave the column out.'
    )
