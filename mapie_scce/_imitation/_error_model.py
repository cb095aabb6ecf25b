"""The one learner of where a model fails, from a confidence and from past outcomes.

`truth` holds the true labels and `labels` the model's predictions, both as class positions.
`base` is the confidence to improve on. An *outcome model* is a small model of ours that
predicts the true label from the columns, and its *margin* for a label is that label's
log-odds. Only in `OutcomeModel` and `choose_penalty` does `labels` mean the true ones.

Rows are *codes*, one float per cell. A column's *effect* on a class is stored as a table
with a value per *slot*: a level of a category, or a knot of a number's piecewise linear
curve. `Cells` says where values lie among the slots, and `cells.read(table)` interpolates a
table there.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from .._saving._parts import saved_as
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._utils._arrays import on_grid
from ._discovery import find_identifiers
from ._smooth import Cells, Penalty, Slots, Trainer, additive_scores, one_input_per_column
from ._student import label_margins
from ._trees import Boosting, boost

# What the outcome models read: the rows' codes, unless a subclass says otherwise.
Inputs: TypeAlias = Any

_FOLDS = 4
_MAX_ROWS = 20_000  # to learn from, so that a fit stays quick
_MAX_CELLS = 2_000_000  # the same for a wide table
_LEAST_ROWS = 20  # for a cross-validation
_MAX_MARGIN = 8.0  # in log-odds; an outcome model's margin is clipped to this
# The weights of the intercept, the base confidence and the two outcome models. Until
# the labels say otherwise, the base alone orders the rows, and it always counts a little.
_PRIOR_MEAN = np.array([1.5, 1.0, 0.0, 0.0])
_PRIOR_SD = np.array([2.0, 0.4, 0.35, 0.35])
# Labels of a review queue span a narrow range of the base confidence, and say little of its
# weight elsewhere. Where the labelled rows are no fair sample, the base is held firmly.
_FIRM_MEAN = np.array([1.5, 2.0, 0.15, 0.15])
_FIRM_SD = np.array([2.0, 0.15, 0.35, 0.35])
_ROWS_FOR_TRUST = 800  # with far fewer, the outcome models' prior is much narrower
_WEIGHT_BOUNDS = [(None, None), (0.02, None), (0, None), (0, None)]  # in the same order
_BOOSTING = Boosting(
    n_trees=200, depth=6, rate=0.1, penalty=5, rows_per_tree=1500, noise=0.5
)
_PENALTIES = [Penalty(30.0, 0.3, 1.0), Penalty(8.0, 0.3, 4.0), Penalty(1.5, 0.5, 4.0)]
_BITS = 12  # effects are rounded to multiples of 2**-_BITS
_MISSING_INPUT = -1e3  # far below any real input, so that one split sets it apart


class ErrorEstimates(NamedTuple):
    """Per row: each class's probability, and what lowers the odds of the model's label."""

    probabilities: np.ndarray
    error: np.ndarray
    from_base: np.ndarray  # in log-odds, against a typical row
    from_outcomes: np.ndarray


def rows_to_learn_from(candidates: np.ndarray, n_columns: int) -> np.ndarray:
    """Return these row positions in random order, and no more than are worth learning."""
    most = min(_MAX_ROWS, _MAX_CELLS // n_columns)
    return np.random.default_rng(0).permutation(candidates)[:most]


@saved_as("error model")
class ErrorModel:
    """Estimates the chance that the model is wrong, by stacking (Wolpert, 1992).

    Two small models learn the true label from the columns. A logistic model then weighs
    their margins for the model's label, m1 and m2, against the base confidence c:

        P(the label is right) = expit(w0 + w1 * compress(c) + w2 * m1 + w3 * m2)

    Each margin is centred on its median, so that w0 is the log-odds of a typical row.
    The weights are fitted on out-of-fold margins, under a prior that trusts c alone.
    """

    max_rows = _MAX_ROWS
    has_factors = True
    frequencies: np.ndarray | None = None  # None if loaded from a file before format 4

    def __init__(
        self,
        schema: Schema,
        rows: Inputs,
        truth: np.ndarray,
        labels: np.ndarray,
        base: np.ndarray,
        n_classes: int,
        units: np.ndarray | None = None,
        population: np.ndarray | None = None,
    ) -> None:
        """Fit on labelled rows, which must come in random order.

        `truth`, `labels` and `base` are (n_rows,). `units` is like scikit-learn's `groups`:
        rows with the same value stay in one fold, and without it, exact copies do. If the
        rows are no fair sample, `population` holds the base confidences of a fair one.
        """
        fair_base = base if population is None else population
        is_finite = np.isfinite(fair_base)
        finite_base = fair_base[is_finite] if is_finite.any() else np.zeros(1)
        # The base is centred on its median, and scaled by half its interquartile range. If
        # that range is 0, the scale is the standard deviation, and failing that 1.
        low, self.centre, high = np.quantile(finite_base, [0.25, 0.5, 0.75]).tolist()
        self.scale = (high - low) / 2 or float(finite_base.std()) or 1.0

        group_keys = hash_rows(rows, seed=0) if units is None else units
        group_ids, _ = pd.factorize(group_keys, use_na_sentinel=False)
        out_of_fold_scores = self._fit_outcomes(schema, rows, truth, n_classes, group_ids)
        margins = _outcome_margins(out_of_fold_scores, labels)  # (2, n_rows)
        # The medians that centre the margins. A margin is a label's lead over the others.
        self.typical_leads = np.median(margins, axis=1, keepdims=True)

        # (4, n_rows): what w0 to w3 multiply, in the formula of the class's docstring.
        inputs = np.vstack(
            [np.ones(len(base)), self._compress(base), margins - self.typical_leads]
        )
        prior = (_PRIOR_MEAN, _PRIOR_SD) if population is None else (_FIRM_MEAN, _FIRM_SD)
        is_right = truth == labels
        self.weights = _fit_weights(inputs.T, is_right, *prior)

    def _fit_outcomes(
        self,
        schema: Schema,
        rows: Inputs,
        truth: np.ndarray,
        n_classes: int,
        units: np.ndarray,
    ) -> np.ndarray:
        """Fit two models of the true label, and return their out-of-fold scores.

        The scores are (2, n_rows, n_classes). `units` numbers the groups of rows from 0.
        With too few rows, or with one group, there are no folds and the scores stay 0.
        """
        slots = self.slots = Slots(schema, rows, ignored=find_identifiers(schema, rows))
        rng = np.random.default_rng(0)
        cells = slots.locate(rows)
        n_rows = len(rows)
        can_split = n_rows >= _LEAST_ROWS and units.any()  # all are 0 if there is one group
        n_folds = min(_FOLDS, units.max() + 1) if can_split else 0
        folds = [units % n_folds == k for k in range(n_folds)]
        scores = np.zeros((2, n_rows, n_classes))
        # With more threads the order of the sums, and so the fit, could vary.
        with threadpool_limits(1, "blas"):
            penalty = choose_penalty(slots, cells, truth, n_classes, folds)
            for held_out in folds:
                model = OutcomeModel(
                    slots, cells.take(~held_out), truth[~held_out], n_classes, penalty, rng
                )
                scores[:, held_out] = model.scores(cells.take(held_out))
            self.outcomes = OutcomeModel(slots, cells, truth, n_classes, penalty, rng)
        # These two are kept for `factors`. The mean effects are (n_classes, n_columns).
        self.mean_effects = np.mean(
            [cells.read(table) for table in self.outcomes.effects], axis=1
        )
        self.frequencies = _frequencies(slots, cells, truth, n_classes)
        return scores

    def _outcome_scores(self, rows: Inputs) -> np.ndarray:
        """Return the scores of both models, by model, row and class."""
        return self.outcomes.scores(self.slots.locate_rows(rows))

    def estimate(
        self, rows: Inputs, labels: np.ndarray, base: np.ndarray
    ) -> ErrorEstimates:
        """Return each row's chance of an error, and of each class being the true one.

        The chance of an error is shared among the other classes as the outcome models rank
        them. A label that is no known class counts as surely wrong.
        """
        scores = self._outcome_scores(rows)
        margins = _outcome_margins(scores, labels) - self.typical_leads  # their medians
        # The weights give the log-odds of being right, so those of an error negate them.
        intercept, base_weight, additive_weight, trees_weight = self.weights
        from_base = -base_weight * self._compress(base)
        from_outcomes = -additive_weight * margins[0] - trees_weight * margins[1]
        error = special.expit(from_base + from_outcomes - intercept)
        is_predicted = labels[:, None] == np.arange(scores.shape[2])
        has_known_label = is_predicted.any(axis=1)
        error = np.where(has_known_label, error, 1.0)
        # The softmax, over the other classes, of the two models' mean score.
        log_shares = np.where(is_predicted, -np.inf, scores[0] + scores[1]) / 2
        log_shares -= np.logaddexp.reduce(log_shares.T, axis=0)[:, None]
        # This is exp(log_shares). The last digit of np.exp can vary with memory layout.
        shares = special.exp2(log_shares / np.log(2))
        probabilities = np.where(is_predicted, 1 - error[:, None], error[:, None] * shares)
        return ErrorEstimates(probabilities, error, from_base, from_outcomes)

    def factors(
        self, codes: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each cell speaks for the label, and each row's rival class.

        The rival, of shape (n_rows,), is the other class that the outcome models find
        likeliest. A cell's weight is its effect on the label less its effect on the rival,
        against the mean of the training rows. The weights are (n_rows, n_columns).
        """
        cells = self.slots.locate_rows(codes)
        indices = np.arange(len(codes))
        scores = self.outcomes.scores(cells).sum(axis=0)
        is_predicted = labels[:, None] == np.arange(scores.shape[1])
        # (n_classes, n_rows, n_columns): each cell's effect on each class.
        effects = np.array([cells.read(table) for table in self.outcomes.effects])
        effects -= self.mean_effects[:, None]
        rivals = np.where(is_predicted, -np.inf, scores).argmax(axis=1)
        predicted = is_predicted.argmax(axis=1)
        weights = effects[predicted, indices] - effects[rivals, indices]
        if self.frequencies is not None:
            # Among related columns an effect can run against what the value shows by
            # itself, as "husband" beside "married". That would mislead a reader, so a
            # weight is kept only if the value is also commoner in the class it points to.
            frequencies = np.array([cells.read(table) for table in self.frequencies])
            excess = frequencies[predicted, indices] - frequencies[rivals, indices]
            agrees = weights * excess > 0
            weights *= agrees
        return weights, rivals

    def _compress(self, base: np.ndarray) -> np.ndarray:
        """Standardise the base confidence, and shrink its tails by a logarithm."""
        # The clip keeps an infinite confidence finite.
        standardised = np.clip((base - self.centre) / self.scale, -1e9, 1e9)
        return np.sign(standardised) * special.log1p(np.abs(standardised))


def _frequencies(
    slots: Slots, cells: Cells, truth: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return a histogram of the columns' values for each true class.

    Entry [k, s] is the share of the rows of class k that fall in the slot s.
    """
    n_slots = len(slots.column)
    counts = np.zeros((n_classes, n_slots))
    # A number between two knots is shared between their slots. A category has the
    # fraction 0, and so adds nothing to the next slot.
    np.add.at(counts, (truth[:, None], cells.slot), 1 - cells.fraction)
    np.add.at(counts, (truth[:, None], cells.slot + 1), cells.fraction)
    class_sizes = np.bincount(truth, minlength=n_classes).clip(min=1)
    return counts / class_sizes[:, None]


def _outcome_margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each outcome model's log-odds for the predicted class, as (2, n_rows)."""
    margins = [label_margins(model_scores, labels) for model_scores in scores]
    return np.clip(margins, -_MAX_MARGIN, _MAX_MARGIN)


def _fit_weights(
    inputs: np.ndarray, right: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """Return the four weights of the logistic model, at the mode of their posterior.

    `inputs` is (n_rows, 4): ones, the base confidence, and the two outcome margins. `right`
    says where the prediction was right. The prior is normal, with this `mean` and `sd`.
    With few rows it is narrowed for the outcome margins, so that those count for little.
    """
    trust = np.sqrt(len(right) / (len(right) + _ROWS_FOR_TRUST))
    deviations = sd * [1, 1, trust, trust]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior, up to a constant, and its gradient."""
        log_odds = inputs @ weights
        z_scores = (weights - mean) / deviations
        log_loss = np.sum(np.logaddexp(0, log_odds) - right * log_odds)
        prior_loss = z_scores @ z_scores / 2
        gradient = (special.expit(log_odds) - right) @ inputs + z_scores / deviations
        return log_loss + prior_loss, gradient

    return optimize.minimize(objective, x0=mean, jac=True, bounds=_WEIGHT_BOUNDS).x


@saved_as("outcome model")
class OutcomeModel:
    """Two models of the true label: an effect per column and class, and boosted trees."""

    def __init__(
        self,
        slots: Slots,
        cells: Cells,
        labels: np.ndarray,
        n_classes: int,
        penalty: Penalty,
        rng: np.random.Generator,
    ) -> None:
        """Fit both models to the true `labels` of the rows that `cells` locates."""
        effects = Trainer(slots, cells, labels, n_classes, penalty).fit_additive()
        # The trees read one number per column. `inputs` is the table of those, by slot.
        self.inputs = one_input_per_column(slots, effects, cells)
        missing_slots = slots.first + slots.sizes  # "missing" is each column's last slot
        self.inputs[missing_slots[~slots.categorical]] = _MISSING_INPUT
        # Rounded, so that sums of effects are exact and the same in any batch.
        self.effects = on_grid(effects, _BITS).T.copy()
        # Each tree draws columns by how much their effects vary among the rows. The added
        # terms give every column some chance.
        variation = np.sum(
            [cells.read(table).std(axis=0) for table in self.effects], axis=0
        )
        importance = variation + 0.3 * variation.mean() + 1e-9
        targets = np.eye(n_classes)[labels]
        weights = np.ones(len(labels))
        # A small sample gets only one tree for every three rows.
        n_trees = min(_BOOSTING.n_trees, len(labels) // 3 + 1)
        boosting = _BOOSTING._replace(n_trees=n_trees)
        self.trees = boost(
            cells.read(self.inputs), targets, weights, importance, boosting, rng
        )

    def scores(self, cells: Cells) -> np.ndarray:
        """Return the scores of both models, by model, row and class."""
        tree_scores = self.trees.scores(cells.read(self.inputs))
        return np.stack([additive_scores(self.effects, cells), tree_scores])


def choose_penalty(
    slots: Slots, cells: Cells, labels: np.ndarray, n_classes: int, folds: list[np.ndarray]
) -> Penalty:
    """Return the penalty on the effects that has the least cross-validated log loss.

    Each of the `folds` is a boolean mask of the rows to hold out.
    """

    def loss(penalty: Penalty) -> float:
        total = 0.0
        for held_out in folds:
            effects = Trainer(
                slots, cells.take(~held_out), labels[~held_out], n_classes, penalty
            ).fit_additive()
            scores = additive_scores(effects.T.copy(), cells.take(held_out))
            true_log_odds = label_margins(scores, labels[held_out])
            total += np.logaddexp(0, -true_log_odds).sum()  # -log P(the true label)
        return total

    return min(_PENALTIES, key=loss)
