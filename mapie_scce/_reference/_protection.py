"""Which columns a protected one takes with it, and which others give it away."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import entropy

from .._saving import saved_as
from .._table import Encoded, Schema, differs, refuse_sparse, sample_rows, take_rows
from .._utils import ColumnNames, Table, warn
from ._constraints import Constraints, by_column, derive, positions_of, read_linked
from ._discovery import find_groups, find_identifiers, merge

_MAX_ROWS = 8_000
_LEAST_EVIDENCE = 30  # the contradictions that an unrelated column would show
_LISTED, _STRONG = 0.1, 0.3  # strengths of a proxy


@saved_as("protection")
class Protection(NamedTuple):
    """Each named column with its other forms, itself first, and its proxies."""

    forms: tuple[tuple[Hashable, ...], ...] = ()
    proxies: tuple[tuple[Hashable, Hashable, float], ...] = ()  # the strongest first

    @property
    def names(self) -> set[Hashable]:
        return {name for form in self.forms for name in form}

    @classmethod
    def of(
        cls,
        protected: ColumnNames,
        X: Table,
        rows: np.ndarray,
        constraints: Iterable[Constraints],
    ) -> "Protection":
        """Check the user's `protected`, find the other forms, and warn of strong proxies.

        It learns from these `rows` of X.
        """
        if protected is None:
            return cls()
        refuse_sparse(X)
        X = sample_rows(take_rows(X, rows), _MAX_ROWS)
        schema = Schema(X)
        named = pd.unique(positions_of(schema, protected, "protected")).tolist()
        codes, constraints = Encoded(schema, X).codes, list(constraints)
        groups = find_groups(schema, codes, ~find_identifiers(schema, codes))
        groups += [
            group for given in constraints for group in read_linked(schema, given.linked)
        ]
        groups = merge(groups, len(schema.names))
        forms = [_forms_of(j, schema, X, codes, groups, constraints) for j in named]
        hidden = {k for form in forms for k in form}
        if len(hidden) == len(schema.names):
            raise ValueError(
                "protected covers every column, with those linked to or derived from it, "
                "so nothing is left to measure a confidence by. Protect fewer columns."
            )
        others = [k for k in range(len(schema.names)) if k not in hidden]
        bins = [
            _bins(column, is_category)
            for column, is_category in zip(codes.T, schema.categorical, strict=True)
        ]
        pairs = [
            (schema.names[j], schema.names[k], _theils_u(bins[j], bins[k]))
            for j in named
            for k in others
        ]
        proxies = sorted(
            (pair for pair in pairs if pair[2] >= _LISTED), key=lambda pair: -pair[2]
        )
        if strong := [f"{k!r} for {j!r} ({u:.2f})" for j, k, u in proxies if u >= _STRONG]:
            warn(
                "Some columns are strong proxies for protected ones: "
                f"{', '.join(strong[:10])}. A reason that cites one gives much away. Add "
                "them to protected, or see proxies_."
            )
        return cls(
            tuple(tuple(schema.names[k] for k in form) for form in forms), tuple(proxies)
        )


def _forms_of(
    column: int,
    schema: Schema,
    X: Table,
    codes: np.ndarray,
    groups: list[np.ndarray],
    constraints: list[Constraints],
) -> list[int]:
    """Return a column, then all that are linked to it or derived from it."""
    form = [column]
    for j in form:  # it grows as the loop runs
        found = [k for group in groups if j in group for k in group.tolist()]
        found += [k for k in range(codes.shape[1]) if _follows(codes[:, k], codes[:, j])]
        for given in constraints:
            for k, function in by_column(schema, given.derived, "derived", "{}").items():
                shuffled = codes.copy()
                shuffled[:, j] = np.roll(codes[:, j], 1)
                other = Encoded(schema, X).decode(shuffled, np.arange(len(codes)))
                if differs(
                    derive(schema, k, function, other), derive(schema, k, function, X)
                ).any():
                    found.append(k)
        form += [k for k in dict.fromkeys(found) if k not in form]
    return form


def _follows(column: np.ndarray, source: np.ndarray) -> bool:
    """Say whether a column is a function of another, as an age band is of the age."""
    values = pd.factorize(column, use_na_sentinel=False)[0]
    keys = pd.factorize(source, use_na_sentinel=False)[0]
    if np.any(values != values[np.unique(keys, return_index=True)[1]][keys]):
        return False
    variety = 1 - np.square(np.bincount(values) / len(values)).sum()
    if variety * (len(keys) - keys.max() - 1) >= _LEAST_EVIDENCE:
        return True
    # Where few values repeat, only a column that rises or falls with the other is evident.
    known = np.isfinite(source) & np.isfinite(column)
    steps = np.diff(column[known][np.argsort(source[known])])
    return bool(
        variety * len(steps) >= _LEAST_EVIDENCE
        and (np.all(steps >= 0) or np.all(steps <= 0))
    )


def _bins(codes: np.ndarray, is_category: bool) -> np.ndarray:
    """Number a column's categories, or its deciles if it has more than ten numbers."""
    finite = codes[np.isfinite(codes)]
    if not is_category and len(np.unique(finite)) > 10:
        deciles = np.digitize(codes, np.quantile(finite, np.arange(1, 10) / 10), right=True)
        codes = np.where(np.isnan(codes), -1, deciles)
    return pd.factorize(codes, use_na_sentinel=False)[0]


def _theils_u(protected: np.ndarray, other: np.ndarray) -> float:
    """Return the share of the protected column's entropy that the other one removes.

    What a shuffled copy would remove is taken off, or an ID would seem to tell everything.
    """

    def entropy_left(given: np.ndarray) -> float:
        pairs = np.unique(given * (protected.max() + 1) + protected, return_counts=True)[1]
        return entropy(pairs) - entropy(np.bincount(given))

    by_chance = entropy_left(np.random.default_rng(0).permutation(other))
    whole = entropy(np.bincount(protected))
    return float((by_chance - entropy_left(other)) / whole) if whole else 0.0
