"""Letters that matplotlib's own font lacks, such as Chinese."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_NOTE = (
    "No installed font has all the letters of these names, so figures show boxes for some. "
    "Install a font that has them, such as Noto Sans CJK."
)
_ABOUT_LETTERS = ("Glyph ", "Matplotlib currently does not support", _NOTE)


def add_fallbacks(ax: Axes) -> None:
    """Let each label fall back on installed fonts that have its letters."""
    for label in ax.findobj(Text):
        if not label.get_text().isascii():
            own = font_manager.findfont(label.get_fontproperties())
            lacking = set(map(ord, label.get_text())) - _letters(own)
            others = sorted({family for code in lacking if (family := _family_with(code))})
            label.set_fontfamily([*label.get_fontfamily(), *others])


@contextmanager
def one_note() -> Iterator[None]:
    """Turns matplotlib's warnings, one for each letter and figure, into one."""
    with warnings.catch_warnings(record=True) as caught:
        for start in _ABOUT_LETTERS:
            warnings.filterwarnings("always", start)
        yield
    others = [each for each in caught if not str(each.message).startswith(_ABOUT_LETTERS)]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):
        warnings.warn(_NOTE, stacklevel=3)


@cache
def _letters(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):  # matplotlib's list of fonts may be out of date.
        return frozenset(FT2Font(path).get_charmap())
    return frozenset()


@cache
def _family_with(code: int) -> str | None:
    for font in font_manager.fontManager.ttflist:
        is_usable = font.style == "normal" and not font.name.startswith("Last Resort")
        if is_usable and code in _letters(font.fname):
            return font.name
    return None
