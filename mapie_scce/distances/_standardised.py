"""A formula applied to standardised, target-encoded rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._reference import Batch, Reference
from .._saving import saved_as
from ._base import Distance
from ._formulas import FORMULAS, MONOTONE


def apply_formula(
    metric: str | Callable[..., Any], options: dict[str, Any], a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    formula = FORMULAS[metric] if isinstance(metric, str) else metric
    pair = np.ascontiguousarray(a), np.ascontiguousarray(b)
    distances = np.asarray(functools.partial(formula, **options)(*pair), dtype=float)
    if distances.shape != (len(a),) or not np.all(distances >= 0):
        raise ValueError(
            "A metric takes two arrays of paired rows, and returns one number per pair, "
            f"neither negative nor NaN. For {len(a)} pairs it returned {distances!r}."
        )
    return distances


@saved_as("standardised")
class StandardisedDistance(Distance):
    """Categories are encoded by the model's labels, so no true label is needed."""

    def __init__(
        self,
        reference: Reference,
        weights: np.ndarray,
        metric: str | Callable[..., Any],
        options: dict[str, Any],
    ) -> None:
        self.metric, self.options = metric, options
        self.monotone = isinstance(metric, str) and FORMULAS[metric] in MONOTONE
        codes, categorical = reference.codes, reference.domain.categorical
        self.low, self.high, self.scale = reference.low, reference.high, reference.scale
        finite = np.isfinite(codes)
        self.mean = np.where(finite, codes, 0).sum(0) / np.maximum(finite.sum(0), 1)
        self.gappy = np.flatnonzero(~categorical & np.isnan(codes).any(axis=0))
        self.gappy = self.gappy[np.argsort(reference.schema.places[self.gappy])]
        self.weights, self.schema = weights, reference.schema
        one_hot = np.eye(len(reference.classes))[reference.labels]
        targets = one_hot[:, 1:] if one_hot.shape[1] == 2 else one_hot
        self.encodings = {
            int(j): _target_encoding(codes[:, j], len(reference.schema.levels[j]), targets)
            for j in np.flatnonzero(categorical)
        }

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = batch.codes[source]
        return apply_formula(
            self.metric, self.options, self.embed(rows), self.embed(points)
        )

    def embed(self, codes: np.ndarray) -> np.ndarray:
        """Return the table's columns, then a flag for each number that can be missing."""
        beyond = np.where(codes > 0, self.high + self.scale, self.low - self.scale)
        numbers = (np.where(np.isinf(codes), beyond, codes) - self.mean) / self.scale
        blocks = list(np.nan_to_num(numbers * self.weights).T[:, :, None])
        for j, table in self.encodings.items():
            blocks[j] = table[_slots(codes[:, j], len(table) - 2)] * self.weights[j]
        gaps = np.isnan(codes[:, self.gappy]) * self.weights[self.gappy]
        return np.hstack([*self.schema.in_table_order(blocks), gaps])


def _slots(codes: np.ndarray, n_levels: int) -> np.ndarray:
    unseen_last = np.where(codes < 0, n_levels + 1, codes)
    return np.where(np.isnan(codes), n_levels, unseen_last).astype(np.intp)


def _target_encoding(codes: np.ndarray, n_levels: int, targets: np.ndarray) -> np.ndarray:
    slots = _slots(codes, n_levels)
    sums = np.zeros((n_levels + 2, targets.shape[1]))
    np.add.at(sums, slots, targets - targets.mean(axis=0))
    # One made-up average row per level shrinks rare levels, and centres unseen ones.
    table = sums / (np.bincount(slots, minlength=n_levels + 2) + 1)[:, None]
    table -= table[slots].mean(axis=0)
    return table / (np.sqrt(table[slots].var(axis=0).sum()) or 1)
