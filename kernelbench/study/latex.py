"""Tables for a paper. They need only booktabs, and fit the text of the ``article`` class."""

import re
import textwrap
import unicodedata

import pandas as pd

from kernelbench.text import printable

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "×": r"$\times$", "∞": r"$\infty$"}
)
#: In points, for small type: the text's width, the space between columns, and some characters.
_TEXT_WIDTH, _GAP, _NARROW, _USUAL, _WIDE = 345, 8, 3.2, 5.2, 9.6
#: A longer name is broken into lines.
_LONGEST = 120
#: pdfLaTeX knows the letters up to this one.
_LAST_LATIN = 0x17F


def table(frame: pd.DataFrame, caption: str, n_labels: int = 1) -> bytes:
    """Columns that would not fit go below the others, where the first ``n_labels`` come again."""
    cells = [[_lines(cell) for cell in (name, *column)] for name, column in frame.items()]
    widths = [_GAP + max(_width(line) for cell in column for line in cell) for column in cells]
    blocks: list[list[int]] = []
    for number in range(n_labels, len(cells)):
        if not blocks or sum(widths[each] for each in (*blocks[-1], number)) > _TEXT_WIDTH:
            blocks.append(list(range(n_labels)))
        blocks[-1].append(number)
    parts = (_tabular([cells[number] for number in block], n_labels) for block in blocks)
    lines = [
        *(r"\begin{table}", r"\centering\small", rf"\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}"),
        *(rf"\caption{{{_escaped(caption)}}}", r"\smallskip"),
        "\n\\par\\medskip\n".join(parts),
        r"\end{table}",
    ]
    if max(map(ord, "".join(lines))) > _LAST_LATIN:
        lines.insert(0, "% Some names may need XeLaTeX or LuaLaTeX, and a font with their letters.")
    return ("\n".join(lines) + "\n").encode()


def _tabular(columns: list[list[list[str]]], n_labels: int) -> str:
    head, *body = (" & ".join(map(_cell, row)) + r" \\" for row in zip(*columns, strict=True))
    opening = rf"\begin{{tabular}}{{{'l' * n_labels}{'r' * (len(columns) - n_labels)}}}"
    return "\n".join([opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule\end{tabular}"])


def _cell(lines: list[str]) -> str:
    text = r"\\".join(map(_escaped, lines))
    return text if len(lines) < 2 else rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}"


def _lines(cell: object) -> list[str]:
    text = str(cell)
    if _width(text) <= _LONGEST:
        return [text]
    length = int(len(text) * _LONGEST / _width(text))
    return textwrap.wrap(text, length, max_lines=4, placeholder="...")


def _width(text: str) -> float:
    return sum(
        _NARROW if c in " .,:il()" else _WIDE if c.isupper() or c in "mw±×%" else _USUAL
        for c in text
    )


def _escaped(text: str) -> str:
    text = printable(text).replace("\n", " ").translate(_ESCAPES)
    text = re.sub(r"(?<![\w-])-(?=\d|\$\\infty)", "$-$", text)

    def raised(match: re.Match) -> str:
        return "$^{" + unicodedata.normalize("NFKC", match[0]).replace("−", "-") + "}$"

    return re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", raised, text)
