"""Names for the columns, from one header row or several."""

from collections import Counter


def column_names(heads: list[list[str]], width: int) -> list[str]:
    """From the fullest header row. The next fills its gaps, and tells its repeated names apart."""
    tidy = [[" ".join(cell.split()) for cell in head] for head in heads]
    if len(tidy) > 1 and (joined := _joined(*tidy[:2])):
        tidy[:2] = [joined]
    tidy.sort(key=lambda head: -len(set(head) - {""}))
    main, other, *_ = [*tidy, [""] * width, [""] * width]
    counts = Counter(main)
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for column, (name, extra) in enumerate(zip(main, other, strict=True)):
        if name and extra and counts[name] > 1:
            name = f"{name} ({extra})"
        unnamed = "index" if heads and not column else f"column {column + 1}"
        stem = name = name or extra or unnamed
        while name in names:
            copies[stem] += 1
            name = f"{stem} ({copies[stem] + 1})"
        names[name] = None
    return list(names)


def _joined(upper: list[str], lower: list[str]) -> list[str] | None:
    """The names, if the two rows are parts of them and not names over their units."""
    pairs = [pair for pair in zip(upper, lower, strict=True) if any(pair)]
    counts = Counter(lower)
    if any(not above and counts[below] > 1 for above, below in pairs):
        left = ""  # A merged cell leaves blanks over the rest of the columns that it spans.
        upper = [left := own or left for own in upper]
    elif not (all(lower) and not upper[0] and all(upper[1:]) and len(counts) == len(lower)):
        return None
    return [f"{above} {below}".strip() for above, below in zip(upper, lower, strict=True)]
