"""The rows and columns that a model learns from, with a note of each choice made about them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from kernelbench.data import smiles
from kernelbench.data.codes import refuse_codes
from kernelbench.models import validation
from kernelbench.models.folds import FoldPolicy
from kernelbench.models.tables import dependence, frames, labels

_CODE_REMEDY = "If it is, replace it with NaN; if it is a real value, pass real={code}."


@dataclass(frozen=True)
class Dataset:
    """The usable rows of a table."""

    X: pd.DataFrame
    #: Text such as names, which only a user's own pipeline can make use of.
    free_text: pd.DataFrame
    y: NDArray
    #: Each row's position in the table as it was given.
    rows: NDArray
    #: Equal for rows that have the same inputs and target.
    copies: NDArray
    policy: FoldPolicy
    #: What the policy's labels stand for.
    units: Literal["distinct rows", "groups", "times"]
    #: The groups, as the user's own splitter should get them.
    groups: NDArray | None
    target: str
    #: The columns that hold SMILES.
    molecules: list[str]
    #: All the columns that were given, and whether those names are the user's.
    given: list[str]
    is_named: bool
    notes: list[str]

    @property
    def classification(self) -> bool:
        return self.policy.classes is not None

    @property
    def table(self) -> pd.DataFrame:
        return self.X.join(self.free_text) if self.free_text.shape[1] else self.X

    @property
    def keeps_positions(self) -> bool:
        """Whether models see the columns in the positions in which they were given."""
        return list(self.X.select_dtypes(["number", "bool"])) == self.given

    def subset(self, rows: NDArray) -> "Dataset":
        return replace(
            self,
            X=self.X.iloc[rows],
            free_text=self.free_text.iloc[rows],
            y=self.y[rows],
            rows=self.rows[rows],
            copies=self.copies[rows],
            policy=self.policy.of(rows),
            groups=None if self.groups is None else self.groups[rows],
        )


def prepare(
    X: Any,
    y: Any,
    task: str,
    groups: Any = None,
    time: Any = "auto",
    keep: Any = (),
    real: Any = (),
    least_subjects: int | None = None,
) -> Dataset:
    """With ``least_subjects``, a column that labels that many becomes the groups."""
    table, target = frames.typed(frames.as_table(X)), frames.as_target(y)
    if len(table) != len(target):
        raise ValueError(f"X has {len(table)} rows but y has {len(target)}")
    given, kept = list(table), [keep] if isinstance(keep, str) else list(keep)
    frames.require_columns(table, kept)
    notes: list[str] = []
    molecules = [n for n, c in table.items() if frames.is_text(c) and smiles.holds_smiles(n, c)]
    is_ungrouped = groups is False or _is_keyword(groups, "none", table)
    groups = None if is_ungrouped else groups

    clock = dependence.find_clock(table, time)
    if groups is None and not is_ungrouped and least_subjects and time in ("auto", None, False):
        spared = [*kept, *molecules, *(clock.columns if clock else ())]
        groups = _subjects(table, spared, least_subjects, notes)
    if groups is not None and clock is not None:
        if time != "auto":
            raise ValueError("Give groups or time, not both")
        notes.append(f"Folds follow the groups, not the order of {clock.columns[0]!r}.")
        clock = None

    rows = _usable_rows(table, target, clock, molecules, notes)
    whole, table = table, table.iloc[rows].reset_index(drop=True)
    target = target.iloc[rows].reset_index(drop=True)
    group_of_row = None if groups is None else _group_labels(whole, rows, groups, molecules)
    if isinstance(groups, str) and groups in table and groups not in (*kept, *molecules):
        table = table.drop(columns=groups)
    unused = labels.unused_columns(
        whole[list(table)], [*kept, *molecules, *(clock.columns if clock else ())]
    )
    notes += [f"Left out {name!r}: {reason}." for name, reason in unused.items()]
    inputs = table.drop(columns=list(unused))
    free_text = table[[name for name in unused if unused[name] == labels.FREE_TEXT]]
    molecules = [name for name in molecules if name in inputs]

    classification = _is_classification(target, task, notes)
    target = target if classification else target.astype(float)
    for part in (inputs, target.to_frame(target.name or "y")):
        frames.refuse_infinities(part)
        refuse_codes(part, real, _CODE_REMEDY)
    values = target.to_numpy() if is_numeric_dtype(target) else target.to_numpy(object).astype(str)

    same_inputs = dependence.row_hashes(inputs if inputs.shape[1] else free_text, molecules)
    copies = dependence.row_hashes(pd.DataFrame({"X": same_inputs, "y": values}), [])
    units: Any = "distinct rows"
    if clock is not None:
        units, together = "times", pd.factorize(clock.dates.iloc[rows], sort=True)[0]
    elif group_of_row is not None:
        units, together = "groups", dependence.merge_identical_groups(group_of_row, copies)
    else:
        together = dependence.replicates(copies if is_ungrouped else same_inputs, copies)
    classes = pd.factorize(validation.class_labels(values))[0] if classification else None
    return Dataset(
        inputs,
        free_text,
        values,
        rows,
        copies,
        FoldPolicy(together, clock is not None, classes),
        units,
        group_of_row,
        "target" if target.name is None else str(target.name),
        molecules,
        given,
        frames.has_names(X),
        notes,
    )


def _is_keyword(groups: Any, word: str, table: pd.DataFrame) -> bool:
    """A column of that name comes first."""
    return isinstance(groups, str) and groups == word and word not in table


def _subjects(table: pd.DataFrame, spared: list[str], least: int, notes: list[str]) -> str | None:
    name = labels.subject_column(table, spared, least) if table.shape[1] > 1 else None
    if name is not None:
        notes.append(
            f"{name!r} labels {table[name].nunique():,} subjects that have several rows each, so "
            "it is the groups and not an input; --groups none overrides this."
        )
    return name


def _group_labels(table: pd.DataFrame, rows: NDArray, groups: Any, molecules: list[str]) -> NDArray:
    if _is_keyword(groups, "scaffold", table):
        if not molecules:
            raise ValueError("Groups by scaffold need a column of SMILES, and there is none")
        return pd.factorize(table[molecules[0]].iloc[rows].map(smiles.scaffold))[0]
    if isinstance(groups, str):
        frames.require_columns(table, [groups])
        groups = table[groups]
    if np.shape(groups) != (len(table),) or pd.isna(np.asarray(groups)[rows]).any():
        raise ValueError(f"groups must have one label, not missing, for each of {len(table)} rows")
    return pd.factorize(np.asarray(groups)[rows])[0]


def _usable_rows(
    table: pd.DataFrame, target: pd.Series, clock: Any, molecules: list[str], notes: list[str]
) -> NDArray:
    usable = target.notna().to_numpy()
    if not usable.all():
        notes.append(f"Left out {np.count_nonzero(~usable):,} rows that have no target.")
    if clock is not None and (undated := usable & clock.dates.isna().to_numpy()).any():
        name = clock.columns[0]
        notes.append(f"Left out {np.count_nonzero(undated):,} rows that have no {name!r}.")
        usable = usable & ~undated
    for name in molecules:
        if (is_bad := usable & smiles.are_invalid(table[name])).any():
            problem = smiles.name_invalid(table[name], is_bad)
            if is_bad.sum() > usable.sum() / 2:
                raise ValueError(f"Most of {name!r} cannot be read; drop it. {problem[-200:]}")
            notes.append(f"Left out for their {name!r}: {problem}.")
            usable = usable & ~is_bad
    return np.flatnonzero(usable)


def _is_classification(target: pd.Series, task: str, notes: list[str]) -> bool:
    validation.choice("task", task, ("auto", "regression", "classification"))
    name = "The target" if target.name is None else f"The target {target.name!r}"
    if is_datetime64_any_dtype(target):
        raise ValueError(f"{name} holds dates; choose another column")
    if (distinct := target.nunique()) < 2:
        raise ValueError(
            f"{name} has {distinct} distinct value or class in {len(target)} sample"
            f"{'s' * (len(target) != 1)}, so there is nothing to predict"
        )
    if task == "regression" and not is_numeric_dtype(target):
        raise ValueError(f"{name} is text, so it cannot be used for regression")
    numeric = is_numeric_dtype(target) and not is_bool_dtype(target)
    if task == "auto" and numeric and distinct == 2:
        notes.append(
            f"{name} has two values but is treated as a number; see task='classification'."
        )
    return task == "classification" or (task == "auto" and not numeric)
