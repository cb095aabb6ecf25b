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
_LEAST_ROWS = 20
_MAX_MARGIN = 8.0
# The weights of the intercept, the base confidence and the two outcome models. Until
# the labels say otherwise, the base alone orders the rows, and it always counts a little.
_PRIOR_MEAN = np.array([1.5, 1.0, 0.0, 0.0])
_PRIOR_SD = np.array([2.0, 0.4, 0.35, 0.35])
# Labels of a review queue span a narrow range of the base confidence, and say little of its
# weight elsewhere. Where the labelled rows are no fair sample, the base is held firmly.
_FIRM_MEAN = np.array([1.5, 2.0, 0.15, 0.15])
_FIRM_SD = np.array([2.0, 0.15, 0.35, 0.35])
_ROWS_FOR_TRUST = 800  # with far fewer, the outcome models' prior is much narrower
_BOUNDS = [(None, None), (0.02, None), (0, None), (0, None)]
_BOOSTING = Boosting(
    n_trees=200, depth=6, rate=0.1, penalty=5, rows_per_tree=1500, noise=0.5
)
_PENALTIES = [Penalty(30.0, 0.3, 1.0), Penalty(8.0, 0.3, 4.0), Penalty(1.5, 0.5, 4.0)]
_BITS = 12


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

    The weights are fitted on out-of-fold margins, under a prior that trusts c alone.
    """

    max_rows = _MAX_ROWS
    has_factors = True
    frequencies: np.ndarray | None = None  # a file before format 4 has none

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
        usual = base if population is None else population
        finite = usual[np.isfinite(usual)] if np.isfinite(usual).any() else np.zeros(1)
        # Quartiles centre and scale the base. If they coincide, the deviation does, or 1.
        low, self.centre, high = np.quantile(finite, [0.25, 0.5, 0.75]).tolist()
        self.scale = (high - low) / 2 or float(finite.std()) or 1.0
        units = pd.factorize(
            hash_rows(rows, seed=0) if units is None else units, use_na_sentinel=False
        )[0]
        margins = _outcome_margins(
            self._fit_outcomes(schema, rows, truth, n_classes, units), labels
        )
        self.typical_leads = np.median(margins, axis=1, keepdims=True)
        inputs = np.vstack(
            [np.ones(len(base)), self._compress(base), margins - self.typical_leads]
        )
        prior = (_PRIOR_MEAN, _PRIOR_SD) if population is None else (_FIRM_MEAN, _FIRM_SD)
        self.weights = _fit_weights(inputs.T, truth == labels, *prior)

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
        n_folds = (
            min(_FOLDS, units.max() + 1) if n_rows >= _LEAST_ROWS and units.any() else 0
        )
        folds = [units % n_folds == k for k in range(n_folds)]
        scores = np.zeros((2, n_rows, n_classes))
        # With more threads the order of the sums, and so the fit, could vary.
        with threadpool_limits(1, "blas"):
            penalty = choose_penalty(slots, cells, truth, n_classes, folds)
            settings = n_classes, penalty, rng
            for held_out in folds:
                model = OutcomeModel(
                    slots, cells.take(~held_out), truth[~held_out], *settings
                )
                scores[:, held_out] = model.scores(cells.take(held_out))
            self.outcomes = OutcomeModel(slots, cells, truth, *settings)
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
        margins = _outcome_margins(scores, labels) - self.typical_leads
        from_base = -self.weights[1] * self._compress(base)
        from_outcomes = -self.weights[2] * margins[0] - self.weights[3] * margins[1]
        is_predicted = labels[:, None] == np.arange(scores.shape[2])
        error = special.expit(from_base + from_outcomes - self.weights[0])
        error = np.where(is_predicted.any(axis=1), error, 1.0)
        # The softmax, over the other classes, of the two models' mean score.
        others = np.where(is_predicted, -np.inf, scores[0] + scores[1]) / 2
        others -= np.logaddexp.reduce(others.T, axis=0)[:, None]
        # This is exp(others). The last digit of numpy's exp can vary with memory layout.
        shares = special.exp2(others / np.log(2))
        return ErrorEstimates(
            np.where(is_predicted, 1 - error[:, None], error[:, None] * shares),
            error,
            from_base,
            from_outcomes,
        )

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
        """Centre the base confidence, and shrink its tails by a logarithm."""
        spread = np.clip((base - self.centre) / self.scale, -1e9, 1e9)
        return np.sign(spread) * special.log1p(np.abs(spread))


def _frequencies(
    slots: Slots, cells: Cells, truth: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return each slot's share of the rows of each class, by class and slot."""
    counts = np.zeros((n_classes, len(slots.column)))
    # A number between two knots is shared between their slots.
    np.add.at(counts, (truth[:, None], cells.slot), 1 - cells.fraction)
    np.add.at(counts, (truth[:, None], cells.slot + 1), cells.fraction)
    return counts / np.bincount(truth, minlength=n_classes).clip(1)[:, None]


def _outcome_margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each outcome model's log-odds for the predicted class, as (2, n_rows)."""
    return np.clip(
        [label_margins(of_model, labels) for of_model in scores], -_MAX_MARGIN, _MAX_MARGIN
    )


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
        log_odds = inputs @ weights
        z_scores = (weights - mean) / deviations
        loss = (
            np.sum(np.logaddexp(0, log_odds) - right * log_odds) + z_scores @ z_scores / 2
        )
        return loss, (special.expit(log_odds) - right) @ inputs + z_scores / deviations

    return optimize.minimize(objective, mean, jac=True, bounds=_BOUNDS).x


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
        effects = Trainer(slots, cells, labels, n_classes, penalty).fit_additive()
        # The trees read one number per column. A missing number gets a very low one, so
        # that a split can set it apart.
        self.inputs = one_input_per_column(slots, effects, cells)
        missing_slots = slots.first + slots.sizes
        self.inputs[missing_slots[~slots.categorical]] = -1e3
        # Rounded, so that sums of effects are exact and the same in any batch.
        self.effects = on_grid(effects, _BITS).T.copy()
        # The trees mostly draw the columns whose effects vary most, but can draw any.
        sway = np.sum([cells.read(table).std(axis=0) for table in self.effects], axis=0)
        targets = np.eye(n_classes)[labels]
        weights = np.ones(len(labels))
        importance = sway + 0.3 * sway.mean() + 1e-9
        boosting = _BOOSTING._replace(n_trees=min(_BOOSTING.n_trees, len(labels) // 3 + 1))
        self.trees = boost(
            cells.read(self.inputs), targets, weights, importance, boosting, rng
        )

    def scores(self, cells: Cells) -> np.ndarray:
        """Return the scores of both models, by model, row and class."""
        trees = self.trees.scores(cells.read(self.inputs))
        return np.stack([additive_scores(self.effects, cells), trees])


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
            total += np.logaddexp(0, -label_margins(scores, labels[held_out])).sum()
        return total

    return min(_PENALTIES, key=loss)
