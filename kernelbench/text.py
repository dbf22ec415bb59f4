"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in str(text))
