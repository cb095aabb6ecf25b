"""Which columns a protected one takes with it, and which others give it away."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict

from .._saving._parts import saved_as
from .._table._containers import columns_of, refuse_sparse, take_rows
from .._table._encoded import Encoded, differs
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._table._words import WORD, texts_of
from .._utils._checks import warn
from .._utils._types import ColumnNames, Table
from ._discovery import find_identifiers, find_one_hot_sets, merge
from ._domain import Constraints, by_column, derive, positions_of, read_linked

_MAX_ROWS = 8_000
_LEAST_EVIDENCE = 30  # the contradictions that an unrelated column would show
_LISTED = 0.1  # the strength from which a column counts as a proxy
_STRONG = 0.3  # and from which it is protected too
_MAX_GROUPS = 30  # of a protected column, for words to be tested against it
_MAX_LEVELS = 10  # of a number, before it is cut into deciles
_LEAST_IN_GROUP = 30  # rows, for a group to be tested on its own
_ROWS_PER_VALUE = 10  # with fewer, one column determines another by chance


@saved_as("protection")
class Protection(NamedTuple):
    """Each named column with its other forms, itself first, and its proxies."""

    forms: tuple[tuple[Hashable, ...], ...] = ()
    proxies: tuple[tuple[Hashable, Hashable, float], ...] = ()  # the strongest first
    # Each named column with the proxies that are protected with it, and their forms.
    companions: tuple[tuple[Hashable, ...], ...] = ()

    @property
    def names(self) -> set[Hashable]:
        return {name for form in self.forms + self.companions for name in form}

    @classmethod
    def of(
        cls,
        protected: ColumnNames,
        X: Table,
        rows: np.ndarray,
        constraints: Iterable[Constraints],
    ) -> "Protection":
        """Check the user's `protected`, and find the other forms and the proxies.

        It learns from these `rows` of X.
        """
        if protected is None:
            return cls()
        refuse_sparse(X)
        X = sample_rows(take_rows(X, rows), _MAX_ROWS)
        schema = Schema(X)
        named = pd.unique(positions_of(schema, protected, "protected")).tolist()
        codes = Encoded(schema, X).codes
        constraints = list(constraints)
        groups = find_one_hot_sets(schema, codes, ~find_identifiers(schema, codes))
        groups += [
            group for given in constraints for group in read_linked(schema, given.linked)
        ]
        groups = merge(groups, len(schema.names))

        def forms_of(columns: Iterable[int]) -> tuple[Hashable, ...]:
            forms = (_forms_of(j, schema, X, codes, groups, constraints) for j in columns)
            return tuple(dict.fromkeys(schema.names[k] for form in forms for k in form))

        forms = tuple(forms_of([j]) for j in named)
        found = [proxy for form in forms for proxy in _find_proxies(schema, X, codes, form)]
        proxies = tuple(sorted(found, key=lambda proxy: -proxy[2]))
        asked = {schema.names[j] for j in named}
        strong = [(j, k, u) for j, k, u in proxies if u >= _STRONG and k not in asked]
        chosen = protected
        if not isinstance(chosen, Mapping):
            chosen = {name: [k for j, k, _ in strong if j == name] for name, *_ in forms}
        companions = tuple(
            (name, *forms_of(positions_of(schema, chosen[name], "protected").tolist()))
            for name, *_ in forms
        )
        protection = cls(forms, proxies, companions)
        remedy = (
            f"To choose them yourself, pass a dict, such as {{{forms[0][0]!r}: []}}."
            if forms
            else ""
        )
        if len(protection.names) == len(schema.names):
            raise ValueError(
                "protected covers every column, with its other forms and its proxies, so "
                f"nothing is left to measure a confidence by. Protect fewer. {remedy}"
            )
        if strong and chosen is not protected:
            listed = ", ".join(f"{k!r} for {j!r} ({u:.2f})" for j, k, u in strong)
            warn(
                f"Some columns are strong proxies, and so are protected too: {listed}. "
                f"{remedy}"
            )
        told = asked | {
            schema.names[k]
            for name in asked
            for k in positions_of(schema, chosen[name], "protected")
        }
        tied = [name for name in schema.table_names if name in protection.names - told]
        if tied:
            warn(
                f"The columns {tied} are other forms of protected ones, and so are "
                "protected too: no reason or page shows them. To agree, add them to "
                "protected."
            )
        return protection


def _find_proxies(
    schema: Schema, X: Table, codes: np.ndarray, form: tuple[Hashable, ...]
) -> list[tuple[Hashable, Hashable, float]]:
    """Return the protected column of a form with each of its proxies, and the strength."""
    j = schema.names.index(form[0])
    rows = _rows_with_a_group(codes[:, j])
    groups = _bins(codes[rows, j], schema.categorical[j])
    # A rare group hardly counts in the whole, so each is also set against the rest.
    splits = [groups]
    if schema.categorical[j] or len(np.unique(codes[rows, j])) <= _MAX_LEVELS:
        sizes = np.bincount(groups)
        is_large = np.minimum(sizes, len(groups) - sizes) >= _LEAST_IN_GROUP
        splits += [(groups == group).astype(int) for group in np.flatnonzero(is_large)]
    columns = columns_of(take_rows(X, rows))
    proxies = []
    for k, name in enumerate(schema.names):
        if name in form:
            continue
        clues = [_bins(codes[rows, k], schema.categorical[k])]
        if name in schema.private_names and groups.max() < _MAX_GROUPS:
            clues.append(_guess_from_words(texts_of(columns[schema.places[k]]), groups))
        strength = max(_theils_u(split, clue) for split in splits for clue in clues)
        if strength >= _LISTED:
            proxies.append((form[0], name, strength))
    return proxies


def _rows_with_a_group(column: np.ndarray) -> np.ndarray:
    """Leave out the gaps, unless they are the only other value, as for "yes" or nothing.

    Columns that are missing on the same rows say nothing of each other's values.
    """
    is_known = ~np.isnan(column)
    return np.flatnonzero(is_known | (len(np.unique(column[is_known])) < 2))


def _guess_from_words(texts: list[str], groups: np.ndarray) -> np.ndarray:
    """Guess each row's group, out of fold. A text is unique, but "Mrs" in it is not."""
    hasher = HashingVectorizer(token_pattern=WORD.pattern, binary=True, n_features=2**16)
    folds = KFold(min(5, len(texts)), shuffle=True, random_state=0)
    return cross_val_predict(RidgeClassifier(), hasher.transform(texts), groups, cv=folds)


def _forms_of(
    column: int,
    schema: Schema,
    X: Table,
    codes: np.ndarray,
    groups: list[np.ndarray],
    constraints: list[Constraints],
) -> list[int]:
    """Return a column, then all that are linked to it, follow from it, or determine it."""
    known = codes[_rows_with_a_group(codes[:, column])]
    form = [column]
    for j in form:  # it grows as the loop runs
        found = [k for group in groups if j in group for k in group.tolist()]
        found += [k for k in range(codes.shape[1]) if _follows(known[:, k], known[:, j])]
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
    # What else follows from one of these is no form: it is judged as a proxy.
    sources = [
        k
        for k, values in enumerate(known.T)
        if k not in form and _determines(values, known[:, column], schema.categorical[k])
    ]
    return form + sources


def _determines(source: np.ndarray, column: np.ndarray, is_category: bool) -> bool:
    """Say whether a column with few values gives another away, as a title does the sex."""
    n_values = len(np.unique(source))
    is_discrete = is_category or n_values <= _MAX_LEVELS
    is_shared = n_values * _ROWS_PER_VALUE <= len(source)
    return is_discrete and is_shared and _follows(column, source)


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
    if not is_category and len(np.unique(finite)) > _MAX_LEVELS:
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
