"""The times that follow a series, on whatever calendar its own times keep to."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries import offsets

from kernelbench.models.series import times

#: A rule for the day of the month must give this share of the dates. Holidays move the others.
_MOSTLY = 0.75
#: How likely it may be that chance gaps alone make some slot seem closed.
_CHANCE = 0.05

#: From the first days of some months, a day in each.
_Rule = Callable[[pd.DatetimeIndex], pd.DatetimeIndex]


def following(index: pd.Index, count: int) -> pd.Index:
    """The next ``count`` times."""
    past = (
        index if index.is_monotonic_increasing and index.is_unique else index.unique().sort_values()
    )
    if not times.is_dated(past):
        step = times.usual_gap(times.as_numbers(past))
        return pd.Index(past[-1] + step * np.arange(1, count + 1), name=index.name)
    if isinstance(past, pd.PeriodIndex):
        stamps = following(pd.DatetimeIndex(past.to_timestamp(), freq=None), count)
        return stamps.to_period(past.freq)
    if isinstance(past.freq, offsets.Tick) and past.freq.nanos < 24 * 3600 * 10**9:
        return pd.date_range(past[-1], periods=count + 1, freq=past.freq, name=index.name)[1:]
    local = times.on_local_clock(past)
    if past.freq is not None:
        found = pd.date_range(local[-1], periods=count + 1, freq=past.freq)[1:]
    elif (rule := _monthly_rule(local)) is not None:
        found = _by_month(local, rule, count)
    elif days := _days_of_month(local):
        found = _by_days_of_month(local, days, count)
    else:
        return _on_grid(past, count).rename(index.name)
    return _in_zone(found, past.tz).as_unit(past.unit).rename(index.name)


def is_monthly(index: pd.Index) -> bool:
    """Whether the times fall on one day of the month, by some rule."""
    return _monthly_rule(times.on_local_clock(index).unique()) is not None


def _monthly_rule(local: pd.DatetimeIndex) -> _Rule | None:
    months = local.to_numpy().astype("datetime64[M]")
    if len(np.unique(months)) < len(months):
        return None
    firsts, days = pd.DatetimeIndex(months.astype("datetime64[s]")), local.normalize()
    best, most = None, _MOSTLY
    for rule in _rules(local):
        if (share := np.mean(rule(firsts) == days)) == 1:
            return rule
        if share > most:
            best, most = rule, share
    # Days that only stay near one another, as the middles of months do, are monthly too.
    return best or (next(_rules(local)) if np.ptp(local.day) <= 3 else None)


def _rules(local: pd.DatetimeIndex) -> Iterator[_Rule]:
    day, weekday = np.bincount(local.day).argmax(), int(np.bincount(local.day_of_week).argmax())

    def on_day(firsts: pd.DatetimeIndex, day: int = int(day)) -> pd.DatetimeIndex:
        return firsts + pd.to_timedelta(np.minimum(day, firsts.days_in_month) - 1, "D")

    def on_weekday(start: int, mask: str, roll: str) -> _Rule:
        def rule(firsts: pd.DatetimeIndex) -> pd.DatetimeIndex:
            days = on_day(firsts, start).to_numpy().astype("datetime64[D]")
            return pd.DatetimeIndex(np.busday_offset(days, 0, roll, mask).astype("datetime64[s]"))  # type: ignore[call-overload]

        return rule

    yield (lambda firsts: on_day(firsts, 31)) if local.is_month_end.all() else on_day
    only = "".join("01"[each == weekday] for each in range(7))
    for mask, starts in (("1111100", (1, int(day))), (only, (1, 8, 15, 22))):
        yield from (on_weekday(start, mask, "forward") for start in starts)
        yield from (on_weekday(start, mask, "backward") for start in (31, int(day)))


def _days_of_month(local: pd.DatetimeIndex) -> list[int]:
    """If the times keep to a few, such as the 5th and the 20th. A month's last counts as 31."""
    days = np.unique(np.where(local.is_month_end, 31, local.day)).tolist()
    is_daily = local.normalize().is_unique
    return days if is_daily and len(days) <= min(4, len(local) / 2.5) else []


def _by_days_of_month(local: pd.DatetimeIndex, days: list[int], count: int) -> pd.DatetimeIndex:
    last = local[-1].normalize()
    grid = pd.date_range(last, periods=62 * count)[1:]
    found = grid[np.isin(np.where(grid.is_month_end, 31, grid.day), days)]
    return found[:count] + (local[-1] - last)


def _by_month(local: pd.DatetimeIndex, rule: _Rule, count: int) -> pd.DatetimeIndex:
    months = local.to_numpy().astype("datetime64[M]").astype(int)
    step = int(np.gcd.reduce(np.diff(months)))
    grid = np.arange(months[0], months[-1] + 12 * step * count + 1, step)
    is_open = _open_slots([grid % 12], np.isin(grid, months)[grid <= months[-1]])
    firsts = grid[is_open & (grid > months[-1])][:count].astype("datetime64[M]")
    return rule(pd.DatetimeIndex(firsts.astype("datetime64[s]"))) + (
        local[-1] - local[-1].normalize()
    )


def _on_grid(past: pd.DatetimeIndex, count: int) -> pd.DatetimeIndex:
    """At even steps, passing over the hours, days and months at which there never is a time."""
    past = past[-20_000:]
    local = times.on_local_clock(past)
    step, local_step = (_common_step(each) for each in (past, local))
    # Longer steps keep their time on the clock when summer time begins or ends.
    keeps_clock = (
        local_step is not None
        and local_step > pd.Timedelta(hours=1)
        and (step is None or local_step >= step)
    )
    known, step = (local, local_step) if keeps_clock else (past, step)
    if step is None:
        usual = pd.Series(past[1:] - past[:-1]).quantile(0.5, interpolation="lower")
        return pd.date_range(past[-1], periods=count + 1, freq=usual)[1:]
    n_past, n_more = (known[-1] - known[0]) // step + 1, count
    while True:
        grid = pd.date_range(known[0], periods=n_past + n_more, freq=step, unit=past.unit)
        clock = times.on_local_clock(grid)
        hour, day = (clock - clock.normalize()).to_numpy().astype(np.int64), clock.day_of_week
        slots = [hour, day >= 5, day, hour * 7 + day, clock.month]
        # A month may be missing by one long outage, so it counts once for each year.
        occasions = [None] * 4 + [np.asarray(clock.year)]
        is_open = _open_slots(slots, grid[:n_past].isin(known), occasions)
        if len(found := grid[n_past:][is_open[n_past:]]) >= count:
            return _in_zone(found[:count], past.tz) if keeps_clock else found[:count]
        n_more *= 4


def _common_step(past: pd.DatetimeIndex) -> pd.Timedelta | None:
    """The longest that divides every gap, unless it is so short that the times are just uneven."""
    gaps = np.diff(past.asi8)
    step = int(np.gcd.reduce(gaps))
    is_regular = step > 0 and 4 * step >= np.median(gaps) and gaps.sum() <= 100 * step * len(gaps)
    return pd.Timedelta(step, past.unit) if is_regular else None


def _open_slots(kinds: list, is_seen: NDArray, occasions: list | None = None) -> NDArray:
    """For each time of a grid that begins with those of ``is_seen``, whether to expect a value.

    A slot, such as Sundays or 20:00, is closed if it was empty more often than gaps would explain.
    """
    n_past, slots = len(is_seen), [np.unique(kind, return_inverse=True)[1] for kind in kinds]
    were_used = [np.bincount(own[:n_past], is_seen, own.max() + 1) > 0 for own in slots]
    is_usual = np.logical_and.reduce(
        [used[own[:n_past]] for used, own in zip(were_used, slots, strict=True)]
    )
    gap_rate = (np.count_nonzero(is_usual & ~is_seen) + 0.5) / (is_usual.sum() + 1)
    is_open = np.ones(len(slots[0]), bool)
    for own, used, when in zip(slots, were_used, occasions or [None] * len(slots), strict=True):
        tried = (
            own[:n_past] if when is None else np.unique([own[:n_past], when[:n_past]], axis=1)[0]
        )
        needed = max(math.log(_CHANCE / len(used)) / math.log(gap_rate), 2)
        is_open &= (used | (np.bincount(tried, minlength=len(used)) < needed))[own]
    return is_open


def _in_zone(local: pd.DatetimeIndex, zone: object) -> pd.DatetimeIndex:
    return local.tz_localize(zone, np.ones(len(local), bool), "shift_forward") if zone else local
