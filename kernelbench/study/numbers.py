"""Numbers as a journal prints them: to the digits that mean something, and never as 1e+02."""

import math
from collections.abc import Sequence

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
#: Beyond these powers of ten, plain digits are hard to count.
_PLAIN = range(-4, 9)


def significant(value: float, digits: int = 3) -> str:
    return to_precision([value], value, digits)[0]


def with_error(value: float, error: float) -> str:
    """Two digits of the error, and the value to the same place."""
    if not (math.isfinite(error) and error > 1e-9 * abs(value)):
        return significant(value)
    return " ± ".join(to_precision([value, error], error, 2))


def to_precision(values: Sequence[float], reference: float, digits: int) -> list[str]:
    """Each to the place of that many significant digits of ``reference``."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    power = 0 if _exponent(largest, digits) in _PLAIN else _exponent(largest, digits)
    places = digits - 1 - _exponent(reference, digits) + power
    factor = f" × 10{str(power).translate(_SUPERSCRIPTS)}" if power else ""

    def text(value: float) -> str:
        if not math.isfinite(value):
            return "" if math.isnan(value) else "∞" if value > 0 else "-∞"
        rounded = round(value / 10.0**power, places) + 0.0
        return f"{rounded:,.{max(places, 0)}f}{factor}"

    return [text(value) for value in values]


def _exponent(value: float, digits: int) -> int:
    """After rounding, so that 0.9996 has that of 1.00."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2]) if math.isfinite(value) else 0
