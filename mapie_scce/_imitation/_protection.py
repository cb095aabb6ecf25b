"""Which columns a protected one takes with it, and which others give it away.

The user names *protected* columns, such as sex, which no confidence may read and no reason
may show. Two kinds of column can still reveal one:

- Another *form* of it is tied to it exactly, as an age band is to the age, or one flag
  of a one-hot set to the rest. All forms are protected.
- A *proxy* only predicts it. Its *strength*, from 0 to 1, is Theil's U.

A *group* is the rows that share a value, or a decile, of a protected column. `codes` is the
table as (n_rows, n_columns) floats: a category is the position of its level, and a missing
cell is NaN. Its columns are in the order of `schema.names`.
"""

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
    # Each is (protected column, proxy, strength), and the strongest comes first.
    proxies: tuple[tuple[Hashable, Hashable, float], ...] = ()
    # Each named column with the proxies that are protected with it, and their forms.
    companions: tuple[tuple[Hashable, ...], ...] = ()

    @property
    def names(self) -> set[Hashable]:
        """Every column that is protected, whether the user named it or not."""
        return {name for names in self.forms + self.companions for name in names}

    @classmethod
    def of(
        cls,
        protected: ColumnNames,
        X: Table,
        rows: np.ndarray,
        constraints: Iterable[Constraints],
    ) -> "Protection":
        """Check the user's `protected`, and find the other forms and the proxies.

        It learns from the rows of X at the indices `rows`. A list of names also protects
        their strong proxies, and a dict says which proxies to protect with each name.
        Columns that are protected without being named get a warning.
        """
        if protected is None:
            return cls()
        refuse_sparse(X)
        X = sample_rows(take_rows(X, rows), _MAX_ROWS)
        schema = Schema(X)
        named_columns = pd.unique(positions_of(schema, protected, "protected")).tolist()
        codes = Encoded(schema, X).codes
        constraints = list(constraints)
        # Links are sets of columns that change together: one-hot sets, and the user's own.
        links = find_one_hot_sets(schema, codes, free=~find_identifiers(schema, codes))
        links += [
            link for given in constraints for link in read_linked(schema, given.linked)
        ]
        links = merge(links, len(schema.names))

        def forms_of(columns: Iterable[int]) -> tuple[Hashable, ...]:
            """Return the names of these columns and of their other forms, each once."""
            forms = (_forms_of(j, schema, X, codes, links, constraints) for j in columns)
            return tuple(dict.fromkeys(schema.names[k] for form in forms for k in form))

        # For each named column: its name, and then those of its other forms.
        forms = tuple(forms_of([j]) for j in named_columns)
        unsorted = [
            proxy for form in forms for proxy in _find_proxies(schema, X, codes, form)
        ]
        proxies = tuple(sorted(unsorted, key=lambda proxy: -proxy[2]))  # strongest first
        user_names = {schema.names[j] for j in named_columns}
        strong_proxies = [
            (column, proxy, strength)
            for column, proxy, strength in proxies
            if strength >= _STRONG and proxy not in user_names
        ]
        # For each named column, the proxies to protect: the user's, or the strong ones.
        chosen_proxies = protected
        if not isinstance(chosen_proxies, Mapping):
            chosen_proxies = {
                name: [proxy for column, proxy, _ in strong_proxies if column == name]
                for name, *_ in forms
            }
        proxy_columns = {
            name: positions_of(schema, chosen_proxies[name], "protected").tolist()
            for name, *_ in forms
        }
        companions = tuple((name, *forms_of(proxy_columns[name])) for name, *_ in forms)
        protection = cls(forms, proxies, companions)

        # The example quotes the first column that the user named.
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
        if strong_proxies and not isinstance(protected, Mapping):
            listed = ", ".join(
                f"{proxy!r} for {column!r} ({strength:.2f})"
                for column, proxy, strength in strong_proxies
            )
            warn(
                f"Some columns are strong proxies, and so are protected too: {listed}. "
                f"{remedy}"
            )
        known_to_user = user_names | {
            schema.names[k] for columns in proxy_columns.values() for k in columns
        }
        unannounced = protection.names - known_to_user
        tied = [name for name in schema.table_names if name in unannounced]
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
    """Return (protected column, proxy, strength) for each proxy of one protected column.

    `form` holds the protected column's name, and then those of its other forms, which are
    not tested. Every other column is a candidate. Its strength is the most that it tells
    about the protected groups, either all together or any one against the rest.
    """
    position = schema.names.index(form[0])
    indices = _rows_with_a_group(codes[:, position])
    groups = _bins(codes[indices, position], schema.categorical[position])
    # A target is something that a proxy might predict. A rare group hardly counts among
    # all groups, so "in this group or not" is a target too, if both sides are large enough.
    targets = [groups]
    has_few_values = len(np.unique(codes[indices, position])) <= _MAX_LEVELS
    if schema.categorical[position] or has_few_values:  # the groups are not deciles
        sizes = np.bincount(groups)
        is_large = np.minimum(sizes, len(groups) - sizes) >= _LEAST_IN_GROUP
        targets += [(groups == group).astype(int) for group in np.flatnonzero(is_large)]
    table_columns = columns_of(take_rows(X, indices))
    proxies = []
    for k, name in enumerate(schema.names):
        if name in form:
            continue
        # A clue is a reading of the candidate, as a bin number per row.
        clues = [_bins(codes[indices, k], schema.categorical[k])]
        # Identifiers and free text seldom repeat, so their words are tested as well.
        is_identifier_or_text = name in schema.private_names
        if is_identifier_or_text and groups.max() < _MAX_GROUPS:
            position_in_table = schema.places[k]
            texts = texts_of(table_columns[position_in_table])
            clues.append(_guess_from_words(texts, groups))
        strength = max(_theils_u(target, clue) for target in targets for clue in clues)
        if strength >= _LISTED:
            proxies.append((form[0], name, strength))
    return proxies


def _rows_with_a_group(column: np.ndarray) -> np.ndarray:
    """Return the indices of the rows on which to compare a protected column with others.

    Rows where it is missing are left out, since columns that are missing on the same rows
    say nothing of each other's values. But if it has only one value, as for "yes" or
    nothing, then missing is the second group, and all rows are kept.
    """
    is_known = ~np.isnan(column)
    missing_is_a_group = len(np.unique(column[is_known])) < 2
    return np.flatnonzero(is_known | missing_is_a_group)


def _guess_from_words(texts: list[str], groups: np.ndarray) -> np.ndarray:
    """Predict each row's group from the words of its text, out of fold.

    A whole text is unique and so predicts nothing, but a word in it, such as "Mrs", may.
    """
    hasher = HashingVectorizer(token_pattern=WORD.pattern, binary=True, n_features=2**16)
    folds = KFold(min(5, len(texts)), shuffle=True, random_state=0)
    return cross_val_predict(RidgeClassifier(), hasher.transform(texts), groups, cv=folds)


def _forms_of(
    column: int,
    schema: Schema,
    X: Table,
    codes: np.ndarray,
    links: list[np.ndarray],
    constraints: list[Constraints],
) -> list[int]:
    """Return the position of a column, and then those of its other forms.

    Those are the columns that are linked to it, that are a function of it in the data, or
    that the user's `derived` computes from it, and in turn their own such columns. Last
    come the columns that determine it. Each of the `links` is a set of linked columns.
    """
    rows = codes[_rows_with_a_group(codes[:, column])]
    forms = [column]
    for j in forms:  # the list grows as the loop runs, so each new form is followed too
        tied = [k for link in links if j in link for k in link.tolist()]
        tied += [
            k for k in range(codes.shape[1]) if _follows(rows[:, k], source=rows[:, j])
        ]
        # A derived column reads column j if it changes when j takes other rows' values.
        for given in constraints:
            derived = by_column(schema, given.derived, name="derived", example="{}")
            for k, function in derived.items():
                shuffled = codes.copy()
                shuffled[:, j] = np.roll(codes[:, j], 1)
                shuffled_table = Encoded(schema, X).decode(shuffled, np.arange(len(codes)))
                after_shuffle = derive(schema, k, function, shuffled_table)
                before_shuffle = derive(schema, k, function, X)
                if differs(after_shuffle, before_shuffle).any():
                    tied.append(k)
        forms += [k for k in dict.fromkeys(tied) if k not in forms]  # each only once
    # The columns that determine this one are not followed further. Whatever else they
    # determine need not reveal this one, and is judged as a proxy.
    sources = [
        k
        for k, values in enumerate(rows.T)
        if k not in forms and _determines(values, rows[:, column], schema.categorical[k])
    ]
    return forms + sources


def _determines(source: np.ndarray, column: np.ndarray, is_category: bool) -> bool:
    """Say whether `source` has few values and gives `column` away, as a title does the sex.

    `is_category` says whether `source` is a category.
    """
    n_values = len(np.unique(source))
    is_discrete = is_category or n_values <= _MAX_LEVELS
    has_rows_per_value = n_values * _ROWS_PER_VALUE <= len(source)
    return is_discrete and has_rows_per_value and _follows(column, source)


def _follows(column: np.ndarray, source: np.ndarray) -> bool:
    """Say whether a column is a function of another, as an age band is of the age.

    Rows with the same `source` must have the same `column`. That also holds by chance,
    where `source` seldom repeats or `column` seldom varies. So we require that an unrelated
    column would have broken the rule on many rows.
    """
    column_ids, _ = pd.factorize(column, use_na_sentinel=False)
    source_ids, _ = pd.factorize(source, use_na_sentinel=False)
    # Each row must agree with the first row that has the same `source`.
    _, first_row_by_source = np.unique(source_ids, return_index=True)
    expected_ids = column_ids[first_row_by_source][source_ids]
    if np.any(column_ids != expected_ids):
        return False
    # An unrelated column would break the rule on each repeat of a `source` value, with the
    # chance that two random rows differ in `column`.
    chance_to_differ = 1 - np.square(np.bincount(column_ids) / len(column_ids)).sum()
    n_repeats = len(source_ids) - source_ids.max() - 1  # rows, less distinct values
    if chance_to_differ * n_repeats >= _LEAST_EVIDENCE:
        return True
    # Too few values repeat. Then it is evidence only if `column` never falls, or never
    # rises, as `source` rises.
    is_finite = np.isfinite(source) & np.isfinite(column)
    order = np.argsort(source[is_finite])
    steps = np.diff(column[is_finite][order])
    is_monotonic = np.all(steps >= 0) or np.all(steps <= 0)
    return bool(chance_to_differ * len(steps) >= _LEAST_EVIDENCE and is_monotonic)


def _bins(codes: np.ndarray, is_category: bool) -> np.ndarray:
    """Return each row's bin, from 0: its value, or its decile if a number has many values.

    Missing cells get a bin of their own.
    """
    finite = codes[np.isfinite(codes)]
    if not is_category and len(np.unique(finite)) > _MAX_LEVELS:
        edges = np.quantile(finite, np.arange(1, 10) / 10)
        deciles = np.digitize(codes, edges, right=True)
        codes = np.where(np.isnan(codes), -1, deciles)  # digitize puts NaN in the top bin
    return pd.factorize(codes, use_na_sentinel=False)[0]


def _theils_u(protected: np.ndarray, other: np.ndarray) -> float:
    """Return the share of the protected column's entropy that the other one removes.

        U = (H(protected | other, shuffled) - H(protected | other)) / H(protected)

    The usual formula has H(protected) as its first term. With that, an ID would seem to
    tell everything. Both arrays are (n_rows,), of bin numbers.
    """

    def entropy_left(given: np.ndarray) -> float:
        """Return H(protected | given), which is H(protected, given) - H(given)."""
        pair_ids = given * (protected.max() + 1) + protected
        _, pair_counts = np.unique(pair_ids, return_counts=True)
        return entropy(pair_counts) - entropy(np.bincount(given))

    left_by_chance = entropy_left(np.random.default_rng(0).permutation(other))
    total = entropy(np.bincount(protected))
    return float((left_by_chance - entropy_left(other)) / total) if total else 0.0
