"""Things about a table that may spoil a study, and that only its owner can judge."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.frames import is_text
from kernelbench.models.tables.labels import counts_rows


def cautions(data: Dataset) -> list[str]:
    target, notes = pd.Series(data.y), []
    if gaps := int(data.X.isna().sum().sum()):
        notes.append(f"{gaps:,} missing inputs are filled in from each training fold.")
    for name, column in data.X.items():
        if name in data.molecules:
            notes.append(f"{name!r} is read as SMILES.")
            continue
        if (
            data.is_named
            and data.X.shape[1] > 1
            and not data.policy.ordered
            and counts_rows(column)
        ):
            notes.append(
                f"{name!r} is an input, though it counts the rows; drop it if that is all."
            )
        notes += _near_copy(name, column, target, data.classification)
        notes += _near_spellings(name, column)
    return notes + _near_spellings(data.target, target)


def _near_copy(name: str, column: pd.Series, target: pd.Series, classification: bool) -> list[str]:
    advice = "drop it if it would not be known."
    if classification and 2 <= column.nunique() <= 2 * target.nunique():
        agreement = pd.crosstab(column, target).max(axis=1).sum() / column.count()
        if agreement >= 0.99 > target.value_counts(normalize=True).max():
            return [f"{name!r} nearly equals the target; {advice}"]
    elif not classification and is_numeric_dtype(column) and column.nunique() > 1:
        values = column.astype(float)
        correlation = values.corr(target) if target[values.notna()].nunique() > 1 else 0.0
        same_units = ((values - target) ** 2).mean() < target.var() / 3
        if abs(correlation) >= (0.9 if same_units else 0.99):
            return [f"{name!r} nearly equals the target (correlation {correlation:.3f}); {advice}"]
    return []


def _near_spellings(name: str, column: pd.Series) -> list[str]:
    """Case can matter, as in genotypes, so such values are pointed out and not merged."""
    if not is_text(column):
        return []
    values = pd.Series(column.dropna().astype(str).unique())
    plain = values.str.normalize("NFKC").str.casefold().str.strip(" .")
    if len(alike := values[plain.isin(plain[plain.duplicated()][:1])]):
        return [f"In {name!r}, {' and '.join(map(repr, alike))} count as different."]
    return []
