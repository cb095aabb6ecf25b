"""How a change is measured: as learned, by Gower, or by a formula on standardised rows.

*Codes* are rows as one float per cell: a number is itself, a category is its position among
the column's *levels* (negative if unseen at fit), and a missing value is NaN. Their columns
are in the schema's order, and column `j` of the codes is column `schema.places[j]` of the
user's table. `points` are changed rows, as (n_points, n_columns) codes, and `source` gives
the position in the batch of the row that each was made from.

The formulas take two arrays of shape (n_pairs, n_features), and return (n_pairs,).
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special

from .._imitation._batch import Batch
from .._imitation._reference import Reference
from .._imitation._student import Student
from .._imitation._view import view_of
from .._saving._parts import saved_as
from .._table._encoded import differs
from .._table._schema import Schema
from .._utils._arrays import least_per_group, match_device, on_grid, to_numpy
from .._utils._checks import check_option

_ESTIMATE_OFFSET = 0.01  # added to an estimated distance, to keep it above 0
_FULL_ROUGHNESS = 0.06  # from this roughness on, the estimate has its largest share


def l1(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).sum(axis=1)


def sqeuclidean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.square(a - b).sum(axis=1)


def l2(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(sqeuclidean(a, b))


def chebyshev(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).max(axis=1)


def mae(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).mean(axis=1)


def minkowski(a: np.ndarray, b: np.ndarray, p: float = 3) -> np.ndarray:
    return np.linalg.norm(a - b, ord=p, axis=1)


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # For unit vectors u and v, |u - v|^2 / 2 equals 1 - cos(u, v). This form keeps its
    # precision for rows that nearly coincide.
    return sqeuclidean(_direction(a), _direction(b)) / 2


def braycurtis(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # sum|a - b| / sum(|a| + |b|), or 0 for two rows of zeros. SciPy divides by sum|a + b|
    # instead, which differs on negative values.
    total = (np.abs(a) + np.abs(b)).sum(axis=1)
    return l1(a, b) / np.where(total > 0, total, 1)


def wasserstein(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the earth mover's distance between each pair's values, taken as samples."""
    return mae(np.sort(a, axis=1), np.sort(b, axis=1))


def _direction(a: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row of zeros stays as it is."""
    length = np.linalg.norm(a, axis=1, keepdims=True)
    return a / np.where(length > 0, length, 1)


# The formulas that never fall as a column moves further from the row.
MONOTONE = (l1, l2, sqeuclidean, chebyshev, mae, minkowski)
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    formula.__name__: formula for formula in (*MONOTONE, cosine, braycurtis, wasserstein)
}

METRICS = ("learned", *FORMULAS, "gower")


class Distance(ABC):
    """A distance from the rows of a batch to variants of them."""

    # Whether moving any column further from the row never shortens the distance.
    # Only then do the brackets of a bisection bound the confidence.
    monotone = True

    def using(self, student: Student | None) -> "Distance":
        """Return the distance, ready to measure with this student if it needs one."""
        return self

    def measure(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return each point's distance from its row. There may be no points."""
        return self(batch, points, source) if len(points) else np.zeros(0)

    @abstractmethod
    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Measure each point against its `source` row."""


@saved_as("learned")
class LearnedDistance(Distance):
    """Weighs each change by its effect on the student, a small imitation of the model.

    The effect is that on the row's rival class: the target, or else the likeliest other
    one.
    """

    def __init__(self, weights: np.ndarray, student: Any = None) -> None:
        self.weights = weights
        self.student = student

    def using(self, student: Student | None) -> "LearnedDistance":
        return LearnedDistance(self.weights, student)

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the costs of each point's changes, as (n_points,).

        Where the student also has an `estimate` of the row's distance to another label, the
        result is

            weighted * (estimate / unweighted) ** estimate_share

        where `weighted` and `unweighted` are the sum with and without the columns' weights.
        With weights of 1, that is a geometric mean of the measured and the estimated
        distance. The estimate's share grows, up to a half, with the model's *roughness*:
        the share of labels near its boundary that a smooth fit gets wrong.
        """
        view = view_of(self.student, batch)  # what the student makes of each row
        # The cost of each changed cell, as (n_points, n_columns), in numpy or in torch.
        costs = view.costs(match_device(points, view.rows), match_device(source, view.rows))
        unweighted = to_numpy(view.xp.sum(costs, axis=1))
        weighted = unweighted
        if np.any(self.weights != 1):
            # Multiples of 2**-40 add up exactly, so the sum is the same in any order.
            costs = on_grid(costs * match_device(self.weights, costs), bits=40)
            weighted = to_numpy(view.xp.sum(costs, axis=1))
        if view.estimates is None:
            return weighted
        # A rough model's bumps make the measured cost noisy, and the estimate errs in
        # other ways. A geometric mean of the two is still 0 on the boundary.
        estimate_share = 0.5 * min(self.student.roughness / _FULL_ROUGHNESS, 1)
        estimate = to_numpy(view.estimates)[source] + _ESTIMATE_OFFSET
        ratio = estimate / np.where(unweighted > 0, unweighted, 1)
        # Compute `ratio ** estimate_share` as 2 ** (estimate_share * log2(ratio)). That
        # avoids numpy's power, whose last digit can depend on the size of the batch.
        exponent = special.xlogy(estimate_share / np.log(2), ratio)
        return weighted * special.exp2(exponent)


@saved_as("gower")
class GowerDistance(Distance):
    """The mean over columns of the change as a share of the range, at most 1."""

    def __init__(self, reference: Reference, weights: np.ndarray) -> None:
        low = reference.low
        high = reference.high
        self.ranges = np.where(high > low, high - low, 1.0)
        self.categorical = reference.domain.categorical
        self.weights = weights / weights.sum()

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = batch.codes[source]
        # `fmin` turns the NaN of a missing value into 1, a full change.
        with np.errstate(invalid="ignore"):
            share_of_range = np.fmin(np.abs(rows - points) / self.ranges, 1)
        size_if_changed = np.where(self.categorical, 1, share_of_range)
        # `differs` is False for cells that are equal, or missing on both sides.
        changes = size_if_changed * differs(rows, points)
        # The weights sum to 1, so this is a mean. The memory layout is fixed first, since
        # numpy's order of addition, and so the last digit, depends on it.
        return np.ascontiguousarray(changes * self.weights).sum(axis=1)


def closest_by_gower(
    batch: Batch, points: np.ndarray, source: np.ndarray, count: int
) -> np.ndarray:
    """Return the indices of each row's `count` closest points, by row and then distance."""
    gower = GowerDistance(batch.reference, weights=np.ones(points.shape[1]))
    distances = gower(batch, points, source)
    return least_per_group(distances, groups=source, count=count)


def apply_formula(
    metric: str | Callable[..., Any], options: dict[str, Any], a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """Apply a named or a user's formula to paired rows, and check what it gives."""
    formula = FORMULAS[metric] if isinstance(metric, str) else metric
    with_options = functools.partial(formula, **options)
    # Fix the memory layout, on which numpy's order of addition and last digit depend.
    result = with_options(np.ascontiguousarray(a), np.ascontiguousarray(b))
    distances = np.asarray(result, dtype=float)
    if distances.shape != (len(a),) or not np.all(distances >= 0):
        raise ValueError(
            "A metric takes two arrays of paired rows, and returns one number per pair, "
            f"neither negative nor NaN. For {len(a)} pairs it returned {distances!r}."
        )
    return distances


@saved_as("standardised")
class StandardisedDistance(Distance):
    """Applies a formula to rows whose columns are standardised and weighted.

    A category is encoded by how often the model gives each label to the reference rows that
    have it, so no true label is needed.
    """

    def __init__(
        self,
        reference: Reference,
        weights: np.ndarray,
        metric: str | Callable[..., Any],
        options: dict[str, Any],
    ) -> None:
        """Learn from the reference rows how to scale each number and encode each level."""
        self.metric = metric
        self.options = options
        self.monotone = isinstance(metric, str) and FORMULAS[metric] in MONOTONE
        codes = reference.codes
        categorical = reference.domain.categorical
        self.low = reference.low
        self.high = reference.high
        self.scale = reference.scale  # standard deviations
        # The mean of each column's finite values, or 0 if it has none.
        is_finite = np.isfinite(codes)
        sums = np.where(is_finite, codes, 0).sum(axis=0)
        self.mean = sums / np.maximum(is_finite.sum(axis=0), 1)
        # The numeric columns with missing values, in the order of the user's table.
        with_missing = np.flatnonzero(~categorical & np.isnan(codes).any(axis=0))
        table_positions = reference.schema.places[with_missing]
        self.gappy = with_missing[np.argsort(table_positions)]
        self.weights = weights
        self.schema = reference.schema
        one_hot = np.eye(len(reference.classes))[reference.labels]
        # With two classes, the first column only mirrors the second, so it is dropped.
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
        """Return codes as the standardised, weighted features that the formula takes.

        The table's columns come first, in the user's order. A number gives one feature,
        which is 0 if it is missing, and a category gives its encoding. Then comes a flag
        for each numeric column that had missing values at fit.
        """
        # An infinite value counts as one standard deviation beyond the reference range.
        beyond_range = np.where(codes > 0, self.high + self.scale, self.low - self.scale)
        without_infinities = np.where(np.isinf(codes), beyond_range, codes)
        standardised = (without_infinities - self.mean) / self.scale
        weighted = np.nan_to_num(standardised * self.weights)
        # One block of shape (n_rows, 1) per column. Those of categories are replaced below.
        blocks = list(weighted.T[:, :, None])
        for j, encoding in self.encodings.items():
            n_levels = len(encoding) - 2  # the last two rows are for missing and unseen
            blocks[j] = encoding[_slots(codes[:, j], n_levels)] * self.weights[j]
        # `gappy` lists the numeric columns that had missing values at fit.
        missing_flags = np.isnan(codes[:, self.gappy]) * self.weights[self.gappy]
        return np.hstack([*self.schema.in_table_order(blocks), missing_flags])


def _slots(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return the row of an encoding table for each code of a categorical column.

    A known level has its own code, a missing value `n_levels`, and an unseen level
    `n_levels + 1`.
    """
    unseen_last = np.where(codes < 0, n_levels + 1, codes)
    return np.where(np.isnan(codes), n_levels, unseen_last).astype(np.intp)


def _target_encoding(codes: np.ndarray, n_levels: int, targets: np.ndarray) -> np.ndarray:
    """Return, for each level of a column, the standardised shares of the model's labels.

    `codes` is the column, and `targets` holds the one-hot labels, as (n_rows, n_targets).
    The result is (n_levels + 2, n_targets), with rows for missing and unseen values last.
    Over the reference rows, the encoding has a mean of 0 and a total variance of 1, unless
    it is constant.
    """
    slots = _slots(codes, n_levels)  # for each reference row, its row of the result
    sums = np.zeros((n_levels + 2, targets.shape[1]))
    np.add.at(sums, slots, targets - targets.mean(axis=0))
    counts = np.bincount(slots, minlength=n_levels + 2)
    # The + 1 counts one made-up average row per level. That shrinks a rare level toward
    # the average, and puts an unseen one there.
    encoding = sums / (counts + 1)[:, None]
    encoding -= encoding[slots].mean(axis=0)
    total_deviation = np.sqrt(encoding[slots].var(axis=0).sum())
    return encoding / (total_deviation or 1)


def check_metric(metric: Any, params: Mapping[str, Any] | None) -> None:
    """Refuse an unknown metric, or `params` that a named metric does not take."""
    if callable(metric):
        return
    check_option(metric, "metric, unless it is a callable,", METRICS)
    allowed = ["weights", "p"] if metric == "minkowski" else ["weights"]
    unknown = [key for key in params or {} if key not in allowed]
    if unknown:
        raise ValueError(
            f"metric_params holds {unknown}, but metric={metric!r} takes only {allowed}."
        )
    p = (params or {}).get("p", 1)
    if not p > 0:
        raise ValueError(f"metric_params['p'] must be positive; got {p!r}.")


def fit_distance(
    metric: Any, params: Mapping[str, Any] | None, reference: Reference
) -> Distance:
    """Return the distance that `metric` names, scaled on the reference rows."""
    options = dict(params or {})
    weights = _read_weights(options.pop("weights", None), reference.schema)
    if metric == "learned":
        return LearnedDistance(weights)
    if metric == "gower":
        return GowerDistance(reference, weights)
    return StandardisedDistance(reference, weights, metric, options)


def _read_weights(given: Any, schema: Schema) -> np.ndarray:
    """Return a weight per column, in the schema's order.

    `given` is the user's `metric_params["weights"]`: a dict by column, a list, or None. A
    column that it leaves out gets 1.
    """
    weights = np.ones(len(schema.names))
    if isinstance(given, Mapping):
        for name, weight in given.items():
            weights[schema.position(name, "metric_params['weights']")] = weight
    elif given is not None:
        weights = np.array(given, dtype=float)
    legal = np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()
    if weights.shape != (len(schema.names),) or not legal:
        raise ValueError(
            f"metric_params['weights'] must be {len(schema.names)} numbers or a dict by "
            f"column, none negative and not all zero; got {given!r}."
        )
    # A list is in the order of the user's table. A dict was put in order above.
    return weights if isinstance(given, Mapping) else weights[schema.places]
