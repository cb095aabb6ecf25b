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

_BINS = 64  # per feature; a split can fall only between two
_ROWS_FOR_BINS = 4_096  # the most from which the bins' edges are found
_MAX_STEP = 2.0  # the largest Newton step of a leaf, before the learning rate
_BITS = 12  # leaves are rounded to multiples of 2**-_BITS
_FEATURES_PER_TREE = 24
_BLOCK_ROWS = 2_048  # that are scored at once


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
        n_stored, n_trees, n_leaves = self.leaves.shape
        n_classes = max(n_stored, 2)
        first_stored = n_classes - n_stored  # 1 with two classes, and otherwise 0
        # Where each tree begins among the flattened leaves.
        starts = np.arange(n_trees, dtype=np.uint16)[:, None] * n_leaves
        scores = np.zeros((len(inputs), n_classes))
        for rows in gen_batches(len(inputs), _BLOCK_ROWS):
            flat_leaves = starts + self._leaves_of(inputs[rows])  # by tree and row
            for k, leaf_values in enumerate(self.leaves, start=first_stored):
                # No index is out of range, so "wrap" changes no result.
                scores[rows, k] = leaf_values.take(flat_leaves, mode="wrap").sum(axis=0)
        return scores

    def contributions(self, inputs: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Credit each split with the change in the mean score, by class, row and feature.

        Going down a tree, each split moves a row to a node with another mean score, and
        that difference goes to the split's feature (Saabas, 2014). The means are over the
        `background` rows that reach the node.
        """
        # Of two classes only the second is stored, so the last `n_stored` get the credit.
        n_stored, n_trees, n_leaves = self.leaves.shape
        leaf = self._leaves_of(inputs)
        background_leaf = self._leaves_of(background)
        result = np.zeros((max(n_stored, 2), inputs.shape[1], len(inputs)))
        for tree in range(n_trees):
            # A small count is added, so that a node that no row reaches has a mean too.
            counts = np.bincount(background_leaf[tree], minlength=n_leaves) + 1e-3
            leaf_sums = self.leaves[:, tree] * counts
            # The means are by class and node, and start with the root alone.
            parent_means = np.average(self.leaves[:, tree], axis=1, weights=counts)[:, None]
            for level, feature in enumerate(self.features[:, tree]):
                # Each child of this level's split has a run of adjacent leaves below it.
                leaves_per_child = n_leaves >> (level + 1)
                child_sums = leaf_sums.reshape(n_stored, -1, leaves_per_child).sum(axis=2)
                child_counts = counts.reshape(-1, leaves_per_child).sum(axis=1)
                child_means = child_sums / child_counts
                steps = child_means - parent_means.repeat(2, axis=1)
                child_of_row = leaf[tree] // leaves_per_child
                result[-n_stored:, feature] += steps[:, child_of_row]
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
            # Doubling shifts the bits so far to the left. Then append this level's bit.
            leaf += leaf
            leaf += goes_right[splits]
        return leaf

    @cached_property
    def _splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features and thresholds of the distinct splits, which many trees share.

        The third array, of shape (depth, n_trees), says which of them each level uses.
        """
        pairs = np.stack([self.features.ravel(), self.thresholds.ravel()])
        distinct_pairs, split_ids = np.unique(pairs, axis=1, return_inverse=True)
        features, thresholds = distinct_pairs  # both as floats, since they were stacked
        return (
            features.astype(np.intp),
            thresholds.astype(self.thresholds.dtype),
            split_ids.reshape(self.features.shape),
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
    sample = by_feature[:, :: len(inputs) // _ROWS_FOR_BINS + 1]
    edges = np.quantile(sample, np.arange(1, _BINS) / _BINS, axis=1, method="lower").T
    # (n_features, n_rows): each value's bin among the edges of its own feature.
    bins = np.array(list(map(np.searchsorted, edges, by_feature)), dtype=np.uint8)
    # Start from the log of each class's share. The added 1 keeps that finite for an absent
    # class. Two classes need only one score, the log-odds of the second.
    prior = np.log((weights @ targets + 1) / weights.sum())
    if targets.shape[1] == 2:
        targets = targets[:, 1:]
        prior = np.diff(prior)
    # From here on, scores, targets and derivatives are by class and row.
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
        priorities = rng.exponential(size=len(bins)) / importance
        drawn_features = np.argsort(priorities)[:_FEATURES_PER_TREE]
        # Dividing by the chances makes the sample's sums stand for those of all rows.
        among_drawn, split_bins = _choose_splits(
            bins[drawn_features][:, rows],
            gradients[:, rows] / chances,
            hessians[:, rows].mean(axis=0) / chances,
            settings,
            rng,
        )
        features = drawn_features[among_drawn]
        # A leaf's number has one bit per level, which is set where the row goes right.
        goes_right = bins[features] > split_bins[:, None]  # by level and row
        bit_values = 2 ** np.arange(settings.depth)[::-1]
        leaf = bit_values @ goes_right
        # G and H, by class and leaf, over all rows and not only the sample.
        n_leaves = 2**settings.depth
        gradient_sums = np.array([np.bincount(leaf, g, n_leaves) for g in gradients])
        hessian_sums = np.array([np.bincount(leaf, h, n_leaves) for h in hessians])
        newton_steps = gradient_sums / (hessian_sums + settings.penalty)
        # Where a class is rare, the curvature vanishes and a full step would overshoot.
        leaf_values = settings.rate * np.clip(newton_steps, -_MAX_STEP, _MAX_STEP)
        scores += leaf_values.astype(np.float32).take(leaf, axis=1)
        grown.append((features, edges[features, split_bins], leaf_values))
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
    n_rows = len(doubt)
    # Nine tenths of the sample go by doubt. The rest is even, so that any row can be drawn.
    shares = 0.9 * doubt / (doubt.sum() + 1e-12) + 0.1 / n_rows
    chances = np.minimum(size * shares, 1)
    takes_all = n_rows <= size  # where True, it adds 1 to every chance below
    rows = np.flatnonzero(rng.random(n_rows) < chances + takes_all)
    if takes_all:
        return rows, np.ones(len(rows))
    return rows, chances[rows]


def _choose_splits(
    bins: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    settings: Boosting,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's feature, and the last bin that goes left.

    Both arrays are (depth,). All nodes of a level share one split: that with the highest

        merit = the sum, over all nodes and both sides, of G^2 / (H + penalty),

    where G and H sum the gradients and the hessians. Random noise on the gains in merit
    makes the trees differ. `bins` is (n_features, n_rows), `gradients` (n_classes, n_rows)
    and `hessians` (n_rows,).
    """
    n_features = len(bins)
    chosen = []
    # One flat histogram has a bucket per node, feature and bin, so that one bincount fills
    # it. `buckets` is (n_features, n_rows), and all rows start in node 0.
    buckets = np.add(bins, np.arange(n_features)[:, None] * _BINS, order="C")
    # The hessians and then each class's gradients, repeated to match `buckets.ravel()`.
    derivatives = np.tile(np.vstack([hessians, gradients]).astype(float), n_features)
    for level in range(settings.depth):
        n_buckets = 2**level * n_features * _BINS
        histograms = np.array(
            [np.bincount(buckets.ravel(), weights, n_buckets) for weights in derivatives]
        )
        # (1 + n_classes, n_nodes, n_features, n_bins): H, and then each G, up to each bin.
        left = histograms.reshape(len(derivatives), -1, n_features, _BINS).cumsum(axis=3)
        right = left[..., -1:] - left
        # (n_features, n_bins). On each side, `side[0]` is H, and `side[1:]` the G's.
        merits: Any = sum(
            (np.square(side[1:]).sum(axis=0) / (side[0] + settings.penalty)).sum(axis=0)
            for side in (left, right)
        )
        # The last bin sends every row left, so it has the merit of making no split.
        gains = merits[:, :-1] - merits[:, -1:]
        noise_by_feature = settings.noise * rng.normal(size=(n_features, 1))
        noise_by_split = settings.noise * rng.normal(size=gains.shape)
        gains *= np.exp(noise_by_feature + noise_by_split)
        feature, split = np.unravel_index(gains.argmax(), gains.shape)
        # The rows that go right move to new nodes, whose buckets follow the present ones.
        buckets += (bins[feature] > split) * n_buckets
        chosen.append((feature, split))
    return tuple(np.array(chosen).T)
