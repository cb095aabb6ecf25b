"""Boosted oblivious trees: all nodes of a level share one split.

They are plain arrays, so a saved file outlives any other package's release, and a few array
operations score them. A leaf's number has one bit per level, the root's first, which is set
where a row goes right. Of two classes, only the second has scores stored.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.utils import gen_batches

from .._saving._parts import saved_as
from .._utils._arrays import on_grid

_BINS = 64
_MAX_STEP = 2.0
_BITS = 12
_FEATURES_PER_TREE = 24
_BLOCK_ROWS = 2_048


class Boosting(NamedTuple):
    n_trees: int
    depth: int
    rate: float
    penalty: float  # added to the curvature of each leaf
    rows_per_tree: int
    noise: float = 0.0  # of the splits' gains, so that the trees smooth one another


@saved_as("trees")
@dataclass(frozen=True, eq=False)
class Trees:
    features: np.ndarray  # by level and tree
    thresholds: np.ndarray
    leaves: np.ndarray  # by class, tree and leaf

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return a score per row and class. Of two classes, the first scores 0."""
        n_classes, n_trees, n_leaves = self.leaves.shape
        # Where each tree begins among the flattened leaves.
        starts = np.arange(n_trees, dtype=np.uint16)[:, None] * n_leaves
        scores = np.zeros((len(inputs), max(n_classes, 2)))
        for rows in gen_batches(len(inputs), _BLOCK_ROWS):
            index = starts + self._leaves_of(inputs[rows])
            for k, leaves in enumerate(self.leaves):
                # Counted from the end, so that a lone stored class fills the second column.
                scores[rows, k - n_classes] = leaves.take(index, mode="wrap").sum(axis=0)
        return scores

    def contributions(self, inputs: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Credit each split with the change in the mean score, by class, row and feature.

        Going down a tree, each split moves a row to a node with another mean score, and
        that difference goes to the split's feature (Saabas, 2014). The means are over the
        `background` rows that reach the node.
        """
        n_classes, n_trees, n_leaves = self.leaves.shape
        leaf = self._leaves_of(inputs)
        background_leaf = self._leaves_of(background)
        result = np.zeros((max(n_classes, 2), inputs.shape[1], len(inputs)))
        for tree in range(n_trees):
            # A small count is added, so that a node that no row reaches has a mean too.
            counts = np.bincount(background_leaf[tree], minlength=n_leaves) + 1e-3
            parent_means = np.average(self.leaves[:, tree], axis=1, weights=counts)[:, None]
            for level, feature in enumerate(self.features[:, tree]):
                # The leaves below one node of this level are `width` neighbours.
                width = n_leaves >> (level + 1)
                sums = (
                    (self.leaves[:, tree] * counts)
                    .reshape(n_classes, -1, width)
                    .sum(axis=2)
                )
                child_means = sums / counts.reshape(-1, width).sum(axis=1)
                steps = child_means - parent_means.repeat(2, axis=1)
                result[-n_classes:, feature] += steps[:, leaf[tree] // width]
                parent_means = child_means
        return result.transpose(0, 2, 1)

    def _leaves_of(self, inputs: np.ndarray) -> np.ndarray:
        """Return the leaf that each row reaches, by tree and row."""
        # Evaluate each distinct split once, and convert only the features that are used.
        features, thresholds, splits_by_level = self._splits
        used, position_in_used = np.unique(features, return_inverse=True)
        by_feature = inputs.T[used].astype(np.float32)
        goes_right = (by_feature[position_in_used] > thresholds[:, None]).view(np.uint8)
        leaf = np.zeros((self.leaves.shape[1], len(inputs)), dtype=np.uint8)
        for splits in splits_by_level:
            # Shift the bits so far, and append this level's.
            leaf += leaf
            leaf += goes_right[splits]
        return leaf

    @cached_property
    def _splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features and thresholds of the distinct splits, which many trees share.

        The third array, of shape (depth, n_trees), says which of them each level uses.
        """
        pairs = np.stack([self.features.ravel(), self.thresholds.ravel()])
        (features, thresholds), index = np.unique(pairs, axis=1, return_inverse=True)
        return (
            features.astype(np.intp),
            thresholds.astype(self.thresholds.dtype),
            index.reshape(self.features.shape),
        )


def boost(
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    importance: np.ndarray,
    settings: Boosting,
    rng: np.random.Generator,
) -> Trees:
    """Fit gradient-boosted trees to one-hot `targets`, by Newton steps on the log loss.

    Each tree is grown on a sample of the rows, and on features drawn by their `importance`.
    A leaf's value is rate * G / (H + penalty), where G and H sum the gradients and the
    curvatures of its rows (Chen and Guestrin, 2016).

    `inputs` is (n_rows, n_features), `targets` (n_rows, n_classes) and `weights` (n_rows,).
    """
    by_feature = np.ascontiguousarray(inputs.T, dtype=np.float32)
    # Cut each feature into bins at its quantiles, so that a split is a sum over bins.
    edges = np.quantile(
        by_feature[:, :: len(inputs) // 4096 + 1],
        np.arange(1, _BINS) / _BINS,
        axis=1,
        method="lower",
    ).T
    bins = np.array(list(map(np.searchsorted, edges, by_feature)), dtype=np.uint8)
    # Start from the log-odds of the classes. Two classes need only one score.
    prior = np.log((weights @ targets + 1) / weights.sum())
    if targets.shape[1] == 2:
        targets = targets[:, 1:]
        prior = np.diff(prior)
    scores = np.tile(prior[:, None], len(inputs)).astype(np.float32)
    targets = targets.T.astype(np.float32, order="C")
    weights = weights.astype(np.float32)
    grown = []
    for _ in range(settings.n_trees):
        probabilities = (
            special.expit(scores) if len(scores) == 1 else special.softmax(scores, axis=0)
        )
        gradients = weights * (targets - probabilities)
        hessians = weights * probabilities * (1 - probabilities)
        rows, chances = _draw_rows(gradients, hessians, settings.rows_per_tree, rng)
        # The smallest of these exponentials are a weighted sample without replacement.
        drawn = np.argsort(rng.exponential(size=len(bins)) / importance)[
            :_FEATURES_PER_TREE
        ]
        features, splits = _choose_splits(
            bins[drawn][:, rows],
            gradients[:, rows] / chances,
            hessians[:, rows].mean(axis=0) / chances,
            settings,
            rng,
        )
        features = drawn[features]
        # A leaf's number has one bit per level, which is set where the row goes right.
        leaf = 2 ** np.arange(settings.depth)[::-1] @ (bins[features] > splits[:, None])
        # G and H, by class and leaf, over all rows and not only the sample.
        slope, curvature = (
            np.array(
                [np.bincount(leaf, of_class, 2**settings.depth) for of_class in values]
            )
            for values in (gradients, hessians)
        )
        # Where a class is rare, the curvature vanishes and a full step would overshoot.
        values = settings.rate * np.clip(
            slope / (curvature + settings.penalty), -_MAX_STEP, _MAX_STEP
        )
        scores += values.astype(np.float32).take(leaf, axis=1)
        grown.append((features, edges[features, splits], values))
    features, thresholds, leaves = (
        np.stack(part, axis=1) for part in zip(*grown, strict=True)
    )
    leaves[:, 0] += prior[:, None]  # the first tree carries the starting score
    # Rounded, so that a sum over the trees is exact, and the same in any batch.
    return Trees(features, thresholds, on_grid(leaves, _BITS).astype(np.float32))


def _draw_rows(
    gradients: np.ndarray, hessians: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of about `size` rows, and the chance with which each was drawn.

    Rows that are still in doubt are the likeliest. Dividing by the chance keeps the sums of
    gradients unbiased. `gradients` and `hessians` are (n_classes, n_rows).
    """
    doubt = (np.abs(gradients) + hessians).sum(axis=0)
    chances = np.minimum(size * (0.9 * doubt / (doubt.sum() + 1e-12) + 0.1 / len(doubt)), 1)
    takes_all = len(doubt) <= size  # this adds 1 to every chance
    rows = np.flatnonzero(rng.random(len(doubt)) < chances + takes_all)
    return rows, chances[rows] if len(doubt) > size else np.ones(len(rows))


def _choose_splits(
    bins: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    settings: Boosting,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's feature, and the last bin that goes left.

    A level's one split is that with the highest sum, over all nodes and both sides, of G^2
    / (H + penalty), where G and H sum the gradients and the hessians. Random noise on the
    gains makes the trees differ. `bins` is (n_features, n_rows), `gradients`
    (n_classes, n_rows) and `hessians` (n_rows,).
    """
    n_features = len(bins)
    chosen = []
    # One histogram cell per node, feature and bin, so that one bincount sums them all.
    cell = np.add(bins, np.arange(n_features)[:, None] * _BINS, order="C")
    values = np.tile(np.vstack([hessians, gradients]).astype(float), n_features)
    for level in range(settings.depth):
        size = 2**level * n_features * _BINS
        sums = np.array([np.bincount(cell.ravel(), weights, size) for weights in values])
        # (1 + n_classes, n_nodes, n_features, n_bins): H, and then each G, up to each bin.
        left = sums.reshape(len(values), -1, n_features, _BINS).cumsum(axis=3)
        fits: Any = sum(
            (np.square(side[1:]).sum(axis=0) / (side[0] + settings.penalty)).sum(axis=0)
            for side in (left, left[..., -1:] - left)
        )
        # The last bin sends every row left, which is no split.
        gains = fits[:, :-1] - fits[:, -1:]
        gains *= np.exp(
            settings.noise * rng.normal(size=(n_features, 1))
            + settings.noise * rng.normal(size=gains.shape)
        )
        feature, split = np.unravel_index(gains.argmax(), gains.shape)
        # The rows that go right move to new nodes.
        cell += (bins[feature] > split) * size
        chosen.append((feature, split))
    return tuple(np.array(chosen).T)
