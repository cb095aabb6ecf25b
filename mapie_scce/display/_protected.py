"""What the audit discloses about each protected column."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._calibration._bounds import interval
from .._table._containers import column_values, replace_column
from .._table._encoded import Encoded
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._utils._types import Table
from ..explanation._facts import show_value
from ..models._door import is_detached
from ..selective._assessor import Assessor

_MAX_ROWS = 2_000  # each is asked about once for every value
_MAX_VALUES = 8  # of a protected column, swapped in


class Disclosure(NamedTuple):
    name: Hashable
    forms: tuple[Hashable, ...]  # the other columns that change with it
    companions: list[Hashable]  # proxies that are protected with it
    proxies: list[tuple[Hashable, float]]
    n_tested: int  # rows; 0 if no model is attached
    n_changed: int  # of those, with another label for some other value
    low: float
    high: float


def disclose(assessor: Assessor, X: Table) -> list[Disclosure]:
    """Ask the model about a sample of the rows, with other values in each protected column.

    These are the only made-up rows that differ from their own row in such a column.
    """
    protection, disclosures = assessor.protection, []
    if not protection.forms:
        return []
    X = sample_rows(X, _MAX_ROWS)
    labels = None if is_detached(assessor.model) else assessor.predict(X)
    for form in protection.forms:
        changed = np.zeros(0 if labels is None else len(labels), dtype=bool)
        for variant in _variants(assessor.schema, X, form) if len(changed) else ():
            other = assessor.predict(variant)
            changed |= (other != labels) & ~assessor.is_invalid(other)
        proxies = [(column, u) for name, column, u in protection.proxies if name == form[0]]
        ends = map(float, interval(changed.sum(), len(changed), 0.95))
        companions = [k for j, *rest in protection.companions if j == form[0] for k in rest]
        disclosures.append(
            Disclosure(
                form[0],
                form[1:],
                companions,
                proxies,
                len(changed),
                int(changed.sum()),
                *ends,
            )
        )
    return disclosures


def protected_groups(assessor: Assessor, X: Table) -> dict[Hashable, np.ndarray]:
    """Return each protected column's groups: its values, or the quarters of a number."""
    groups = {}
    for name, *_ in assessor.protection.forms:
        groups[name] = in_bands(column_values(X, assessor.schema.table_names.index(name)))
    return groups


def in_bands(values: np.ndarray) -> np.ndarray:
    """Return values as groups. More than ten numbers are cut at their quartiles."""
    column = pd.Series(values).infer_objects()
    if column.dtype.kind not in "iufM" or column.nunique() <= 10:
        return values
    bands = column.groupby(pd.qcut(column, 4, labels=False, duplicates="drop"))
    low, high = (
        bands.transform(end).map(lambda v: show_value(v, 4)) for end in ("min", "max")
    )
    return (low + " to " + high).mask(column.isna()).to_numpy(object)


def _variants(schema: Schema, X: Table, form: tuple[Hashable, ...]) -> Iterator[Table]:
    """Yield the rows with each common value of a column, or some across its range."""
    columns = [schema.position(name, "protected") for name in form]
    codes = pd.DataFrame(Encoded(schema, X).true_codes[:, columns])
    donors = (
        codes.groupby(list(codes), dropna=False)
        .transform("size")
        .sort_values(ascending=False)
        .index
    )
    donors = codes.loc[donors].drop_duplicates().index
    if len(donors) > _MAX_VALUES and not schema.categorical[columns[0]]:
        spread = np.linspace(0, len(donors) - 1, _MAX_VALUES).astype(int)
        donors = codes.loc[donors].sort_values(0).index[spread]
    for donor in donors[:_MAX_VALUES]:
        variant = X
        for position in schema.places[columns].tolist():
            variant = replace_column(
                variant, position, column_values(X, position)[[donor] * len(codes)]
            )
        yield variant.astype(X.dtype) if isinstance(X, np.ndarray) else variant
