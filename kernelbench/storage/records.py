"""The parts of a table model or a forecaster in a model file."""

from collections.abc import Callable
from typing import Any

from kernelbench.models.series.clock import Clock
from kernelbench.models.series.design import Design
from kernelbench.models.series.periods import Season
from kernelbench.models.series.scales import Scale
from kernelbench.models.series.structural import OnKernel, Structural
from kernelbench.models.tables.errors import WithErrors
from kernelbench.models.tables.members import LinearModel, Member
from kernelbench.models.tables.scaling import Powers, Scaling
from kernelbench.storage.values import Parts
from kernelbench.storage.warps import read_warp, write_warp

#: By each type's name in a file: its class, and its fields.
_RECORDS: dict[str, tuple[Any, str]] = {
    "member": (Member, "model form weight chosen"),
    "scaling": (Scaling, "powers columns centres scales gaps bits groups"),
    "powers": (Powers, "columns powers shifts units ends"),
    "linear": (LinearModel, "coefficients intercept"),
    "with_errors": (WithErrors, "model warp scale family shape"),
    "structural": (Structural, "design kernel names scales scale_of_draw logs weights noise"),
    "design": (Design, "clock seasons knots"),
    "clock": (Clock, "is_dated counts_months origin step"),
    "season": (Season, "name period harmonics is_offered"),
    "scale": (Scale, "power shift knee centre unit"),
    "on_kernel": (OnKernel, "gp names is_log"),
}


def take_apart(value: Any) -> Parts | None:
    for name, (kind, fields) in _RECORDS.items():
        if type(value) is kind:
            held = {field: getattr(value, field) for field in fields.split()}
            return name, held | ({"warp": write_warp(value.warp)} if "warp" in held else {})
    return None


BUILDERS: dict[str, Callable[..., Any]] = {name: kind for name, (kind, _) in _RECORDS.items()} | {
    "with_errors": lambda warp, **others: WithErrors(warp=read_warp(warp), **others)
}
