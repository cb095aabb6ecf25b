"""From codes to the values and words of a reason."""

import re
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from .._reference._domain import Domain
from .._reference._links import Link
from .._table._encoded import Encoded, differs
from .._utils._labels import common_start
from ..explanation._facts import Change, Factor
from ..explanation._wording import show_value, with_commas

_FACTORS_PER_SIDE = 3
_LEAST_SHARE = 0.1  # of the strongest factor, for another to be worth telling
_MAX_TOLD = 3
_EXTREME = 0.25  # the share of values that are called low, and high


def strongest(weights: np.ndarray) -> list[int]:
    """Return the positions of the few largest weights of either sign, the largest first."""
    sizes = np.abs(weights)
    order = np.argsort(-sizes, kind="stable")
    order = order[sizes[order] > _LEAST_SHARE * sizes.max(initial=0)]
    sides = [order[weights[order] * sign > 0][:_FACTORS_PER_SIDE] for sign in (1, -1)]
    return order[np.isin(order, np.concatenate(sides))].tolist()


class Describer:
    """Words the cells of some rows. A link's columns are told as one."""

    def __init__(
        self,
        encoded: Encoded,
        links: Sequence[Link],
        names: Mapping[Hashable, str],
        reference: np.ndarray | None = None,
    ) -> None:
        """A number is called high or low against the codes of the `reference` rows."""
        self.reference = reference
        self.encoded, self.schema, self.names = encoded, encoded.schema, names
        self.labels = self.schema.labels_with(names)
        self.values = self._cells(encoded.codes)
        self.units = {int(link.columns[0]): link for link in links}

    def changes(
        self, before: np.ndarray, points: np.ndarray, shares: np.ndarray, domain: Domain
    ) -> list[tuple[Change, ...]]:
        """`before` are the rows as rounded for people, and `shares` are by unit."""
        rounded, after = self._cells(before), self._cells(points)
        changed = differs(self.encoded.codes, points)
        changes: list[list[Change]] = [[] for _ in points]
        told = set()
        for i, j in zip(*np.nonzero(changed), strict=True):
            unit = int(domain.leader[j])
            role = "derived" if j in domain.derived else "change"
            digits = 4 if role == "derived" else None
            if (i, unit) in told:
                role = "linked"
            told.add((i, unit))
            label, old = self._tell(unit, rounded[i], digits)
            new = self._tell(unit, after[i], digits)[1]
            share = float(shares[i, unit]) * (role == "change")
            changes[i].append(
                Change(
                    self.schema.names[j],
                    self.values[i, j],
                    after[i, j],
                    share,
                    label,
                    old,
                    new,
                    role,
                )
            )
        return [
            tuple(sorted(of_row, key=lambda change: -change.share)) for of_row in changes
        ]

    def factors(
        self, weights: np.ndarray, rivals: np.ndarray, changes: Sequence[tuple[Change, ...]]
    ) -> list[tuple[Factor, ...]]:
        """Return the few strongest factors on either side, the largest first."""
        weights = weights.copy()
        for unit, link in self.units.items():
            total = weights[:, link.columns].sum(axis=1)
            weights[:, link.columns] = 0
            weights[:, unit] = total
        factors, levels = [], self._levels()
        for i, (row_weights, changed) in enumerate(zip(weights, changes, strict=True)):
            # A value is rounded as in the change, so that it never reads two ways.
            told = {change.shown_feature: change.shown_value for change in changed}
            named = [(j, *self._tell(j, self.values[i], 4)) for j in strongest(row_weights)]
            factors.append(
                tuple(
                    Factor(
                        name,
                        told.get(name, value),
                        float(row_weights[j]),
                        rivals[i, j] if row_weights[j] < 0 else None,
                        levels[i, j],
                    )
                    for j, name, value in named
                )
            )
        return factors

    def _levels(self) -> np.ndarray:
        """Say of each number whether it is low, typical or high."""
        codes = self.encoded.codes
        levels = np.full(codes.shape, "", dtype=object)
        for j in np.flatnonzero(~self.schema.categorical):
            known = np.zeros(0) if self.reference is None else self.reference[:, j]
            known = np.sort(known[~np.isnan(known)])
            at = np.flatnonzero(~np.isnan(codes[:, j]))
            if j in self.units or len(np.unique(known)) <= 2 or not len(at):
                continue
            below, up_to = (
                known.searchsorted(codes[at, j], side) / len(known)
                for side in ("left", "right")
            )
            words = (
                ["low", "high"]
                if isinstance(self.values[at[0], j], Real)
                else ["early", "late"]
            )
            levels[at, j] = np.select(
                [below + up_to < 2 * _EXTREME, below + up_to > 2 - 2 * _EXTREME],
                words,
                "typical",
            ).tolist()
        return levels

    def _cells(self, codes: np.ndarray) -> np.ndarray:
        """Return the user's values for these codes, by row and column."""
        cells = np.empty(codes.shape, dtype=object)
        for j, column in enumerate(self.encoded.cell_values(codes)):
            cells[:, j] = list(column)
        return cells

    def _tell(self, unit: int, values: np.ndarray, digits: int | None) -> tuple[str, str]:
        """Return the name of a unit, and its value in a row."""
        link = self.units.get(unit)
        if link is None:
            show = show_value if self.schema.categorical[unit] else with_commas
            return self.labels[unit], show(values[unit], digits)
        columns = link.columns.tolist()
        start = common_start([str(self.schema.names[j]) for j in columns])
        stem = re.match(r"(.*\w)[_=:]+", start)
        # Flags that merely exclude each other are no category.
        if link.is_one_hot and (stem or link.combinations.any(axis=1).all()):
            return self._tell_one_hot(columns, values, stem)
        first, *others = sorted(
            columns, key=lambda j: (not self.schema.categorical[j], self.schema.places[j])
        )
        rest = ", ".join(
            f"{self.labels[j]} {show_value(values[j], 6)}" for j in others[:_MAX_TOLD]
        )
        more = ", …" * (len(others) > _MAX_TOLD)
        return self.labels[first], f"{show_value(values[first], 6)} ({rest}{more})"

    def _tell_one_hot(
        self, columns: list[int], values: np.ndarray, stem: re.Match[str] | None
    ) -> tuple[str, str]:
        """Read `home_rent` and `home_own` as the values "rent" and "own" of `home`."""
        name, cut = (stem[1], stem.end()) if stem else ("the category", 0)
        hot = [
            self.names.get(self.schema.names[j], self.labels[j][cut:])
            for j in columns
            if pd.notna(values[j]) and values[j]
        ]
        return name, " and ".join(map(show_value, hot)) or "another value"
