"""An explainer's constraints as the user gave them, and the functions among them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._table._containers import count_rows, take_rows
from .._table._encoded import Encoded
from .._table._features import spread
from .._table._schema import Schema
from .._utils._types import Linked, Table

_CHECKED_ROWS = 200


class Constraints(NamedTuple):
    immutable: Any = None
    bounds: Any = None
    linked: Linked = None
    derived: Any = None
    direction: Any = None
    valid: Any = None

    @property
    def are_given(self) -> bool:
        """Whether the user has set any. `linked="auto"` is the default."""
        return any(
            not (isinstance(value, str | None) and value in ("auto", None))
            for value in self
        )


def by_column(schema: Schema, given: Any, name: str, example: str) -> dict[int, Any]:
    """Key a user's dict by the positions of its columns."""
    if not isinstance(given, Mapping | None):
        raise TypeError(
            f"{name} must map columns to values, as in {example}; got {given!r}."
        )
    return {schema.position(key, name): value for key, value in (given or {}).items()}


def positions_of(schema: Schema, names: Any, parameter: str) -> np.ndarray:
    """Return the schema's positions for one column name, several, or None."""
    if names is None or isinstance(names, str | int):
        names = [] if names is None else [names]
    return np.array([schema.position(name, parameter) for name in names], dtype=np.intp)


def read_linked(schema: Schema, linked: Linked) -> list[np.ndarray]:
    """Return the user's groups of linked columns, as positions."""
    if linked is None or (isinstance(linked, str) and linked == "auto"):
        return []
    is_group = [
        not isinstance(group, str) and np.iterable(group) and len(set(group)) > 1
        for group in (linked if np.iterable(linked) else [linked])
    ]
    if not all(is_group):
        raise ValueError(
            "linked must be 'auto', None or a list of groups of two or more columns, as "
            f"in [['grade', 'rate']]; got {linked!r}."
        )
    return [positions_of(schema, group, "linked") for group in linked]


def derive(schema: Schema, column: int, function: Any, table: Table) -> np.ndarray:
    """Return the codes of a derived column."""
    values = np.asarray(function(table))
    if values.shape != (count_rows(table),):
        raise ValueError(
            f"derived[{schema.names[column]!r}] must return one value per row; it "
            f"returned the shape {values.shape} for {count_rows(table)} rows."
        )
    return schema.read(column, pd.Series(values))


def ask_valid(valid: Any, table: Table) -> np.ndarray:
    """Call the user's `valid`, and check that it gave a boolean per row."""
    answers = pd.Series(np.ravel(valid(table))).convert_dtypes()
    if len(answers) != count_rows(table) or answers.dtype.kind != "b":
        raise ValueError(
            f"valid must return one boolean per row; for {count_rows(table)} rows it "
            f"returned {len(answers)} of {answers.dtype}."
        )
    return answers.to_numpy(dtype=bool, na_value=False)


def try_functions(schema: Schema, derived: Mapping[int, Any], valid: Any, X: Table) -> None:
    """Refuse functions that fail on real rows, or that most real rows contradict."""
    X = take_rows(X, slice(None, None, count_rows(X) // _CHECKED_ROWS + 1))

    def attempt(name: str, function: Any, run: Callable[..., np.ndarray]) -> np.ndarray:
        if not callable(function):
            raise TypeError(f"{name} must be a function of the table; got {function!r}.")
        try:
            return run(function, take_rows(X, np.arange(count_rows(X))))
        except Exception as error:
            raise ValueError(f"{name} failed on the reference rows: {error!r}") from error

    for j, function in derived.items():
        name, codes = f"derived[{schema.names[j]!r}]", Encoded(schema, X).codes[:, [j]]
        values = attempt(name, function, functools.partial(derive, schema, j))
        slack = 0 if schema.categorical[j] else 0.25 * spread(codes)[2]
        if np.mean(np.isclose(values, codes[:, 0], atol=slack, equal_nan=True)) < 0.5:
            raise ValueError(
                f"{name} does not give the column's values on most reference rows. Check "
                "its formula and units."
            )
    if valid is not None and not attempt("valid", valid, ask_valid).any():
        raise ValueError(
            "valid refuses every reference row. It must be True for legal ones."
        )
