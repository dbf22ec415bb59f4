"""A target's warp in a model file."""

from typing import Any

from kernelbench.solvers.gp import warps


def write_warp(warp: warps.Warp) -> Any:
    if not isinstance(warp, warps.Power):
        return warp.name
    where = {"shift": warp.shift, "unit": warp.unit, "positive": warp.needs_positive}
    return {"power": warp.power.item(), "ends": warp.ends, **where}


def read_warp(stored: Any) -> warps.Warp:
    if isinstance(stored, dict):
        return warps.Power(*(stored[n] for n in ("shift", "unit", "positive", "ends", "power")))
    return {None: warps.Warp, "log": warps.Log}[stored]()
