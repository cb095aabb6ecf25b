"""Which columns a protected one takes with it, and which others give it away."""

import itertools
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
from ._discovery import find_groups, find_identifiers, merge
from ._domain import Constraints, by_column, derive, positions_of, read_linked

_MAX_ROWS = 8_000
_LEAST_EVIDENCE = 30  # the contradictions that an unrelated column would show
_LISTED = 0.1  # the strength from which a column counts as a proxy
_STRONG = 0.3  # and from which it is protected too
_MAX_GROUPS = 30  # of a protected column, for words to be tested against it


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
        codes, constraints = Encoded(schema, X).codes, list(constraints)
        groups = find_groups(schema, codes, ~find_identifiers(schema, codes))
        groups += [
            group for given in constraints for group in read_linked(schema, given.linked)
        ]
        groups = merge(groups, len(schema.names))

        def forms_of(columns: Iterable[int]) -> tuple[Hashable, ...]:
            forms = (_forms_of(j, schema, X, codes, groups, constraints) for j in columns)
            return tuple(dict.fromkeys(schema.names[k] for form in forms for k in form))

        forms = tuple(forms_of([j]) for j in named)
        proxies = _find_proxies(schema, X, named, {name for form in forms for name in form})
        strong = [proxy for proxy in proxies if proxy[2] >= _STRONG]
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
            told = ", ".join(f"{k!r} for {j!r} ({u:.2f})" for j, k, u in strong[:10])
            warn(
                f"Some columns are strong proxies, and so are protected too: {told}. "
                f"{remedy}"
            )
        return protection


def _find_proxies(
    schema: Schema, X: Table, named: list[int], hidden: set[Hashable]
) -> tuple[tuple[Hashable, Hashable, float], ...]:
    """Return each protected column, a proxy and its strength, the strongest first."""
    codes, columns, proxies = Encoded(schema, X).codes, columns_of(X), []
    bins = list(map(_bins, codes.T, schema.categorical))
    for j, (k, name) in itertools.product(named, enumerate(schema.names)):
        if name in hidden:
            continue
        strength = _theils_u(bins[j], bins[k])
        if name in schema.private_names and bins[j].max() < _MAX_GROUPS:
            guesses = _guess_from_words(texts_of(columns[schema.places[k]]), bins[j])
            strength = max(strength, _theils_u(bins[j], guesses))
        if strength >= _LISTED:
            proxies.append((schema.names[j], name, strength))
    return tuple(sorted(proxies, key=lambda proxy: -proxy[2]))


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
