"""Numbers as people write them."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(
    r"""
    (?P<bracket>\()? (?P<sign>[-+]?) (?P<currency>[$€£¥]?) \ ? (?P<inner_sign>-?)
    (?P<digits>
        \d+ (?:[ ']\d{3})* (?:[.,]\d*)?       # 1234.5 or 1 234,5
      | \d{1,3} (?:,\d{3})+ (?:\.\d*)?        # 1,234.5
      | \d{1,3} (?:\.\d{3})+ (?:,\d*)?        # 1.234,5
      | [.,]\d+ | [iI]nf(?:inity)?
    )
    (?P<exponent>[eE][-+]?\d+)? (?P<minus>-?) (?(bracket)\))
    (?P<unit> \ ?[%$€£°][A-Z]? | \ [^\W\d][\w/]{0,7} )?
    """,
    re.VERBOSE,
)
#: Digits in which the mark cannot be grouping thousands.
_DECIMAL = {
    mark: re.compile(
        rf"\d*\{mark}(\d{{0,2}}|\d{{4,}})|(0?|\d{{4,}})\{mark}\d+|.*[{other}].*\{mark}\d*"
    )
    for mark, other in ((".", ", '"), (",", ". '"))
}
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d*)?") for mark in ".,"}


class BadCellError(ValueError):
    """A cell, and what is wrong with it."""

    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def number_kind(cell: str) -> str | None:
    number = _NUMBER.fullmatch(cell)
    return None if number is None else "measure" if number["unit"] else "number"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if number := _NUMBER.fullmatch(cell):
            for mark, other in (".,", ",."):
                if _DECIMAL[mark].fullmatch(number["digits"]) or number["digits"].count(other) > 1:
                    return mark
    return None


def read_numbers(cells: list[str], decimal: str | None) -> list[float]:
    """``decimal`` is the file's mark, for a column that does not show its own."""
    decimal = decimal_mark(cells) or decimal
    grouping = "," if decimal == "." else "."
    numbers, units = [], set()
    for parts in filter(None, map(_NUMBER.fullmatch, cells)):
        cell, digits = parts.string, re.sub("[ ']", "", parts["digits"])
        units.add((parts["unit"] or "").strip())
        if len(units) > 1:
            raise BadCellError(
                cell, "is not in the same unit as the cells above it; correct it, or use --text"
            )
        if decimal is None and re.search("[.,]", digits):
            raise BadCellError(cell, "may have a decimal mark or a thousands mark; use --decimal")
        if grouping in digits and not _GROUPED[grouping].fullmatch(digits):
            raise BadCellError(cell, f"does not use the column's decimal mark, {decimal!r}")
        value = float(digits.replace(grouping, "").replace(",", ".") + (parts["exponent"] or ""))
        negative = parts["bracket"] or "-" in parts["sign"] + parts["inner_sign"] + parts["minus"]
        numbers.append(-value if negative else value)
    currencies = {symbol: cell for cell in cells for symbol in re.findall("[$€£¥]", cell)}
    if len(currencies) > 1:
        raise BadCellError([*currencies.values()][-1], "is not in the same currency as the rest")
    return numbers
