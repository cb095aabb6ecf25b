"""The chance that the model is wrong, from a confidence and from past outcomes."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from .._saving import saved_as
from ._estimate import leads_of
from ._outcome_model import OutcomeModel, choose_penalty
from ._slots import Slots

_FOLDS = 4
_LEAST_ROWS = 20
_MAX_LEAD = 8.0
# The weights of the intercept, the base confidence and the two outcome models. Until
# the labels say otherwise, the base alone orders the rows, and it always counts a little.
_PRIOR_MEAN, _PRIOR_SD = np.array([1.5, 1.0, 0.0, 0.0]), np.array([2.0, 0.4, 0.35, 0.35])
_ROWS_FOR_TRUST = 800  # with far fewer, the outcome models' prior is much narrower
_BOUNDS = [(None, None), (0.02, None), (0, None), (0, None)]


class Doubts(NamedTuple):
    """Per row: each class's probability, and what lowers the odds of the model's label."""

    probabilities: np.ndarray
    error: np.ndarray
    from_base: np.ndarray  # in log-odds, against a typical row
    from_outcomes: np.ndarray


@saved_as("error model")
class ErrorModel:
    """A logistic model on the base confidence and cross-fitted outcome models."""

    def __init__(
        self,
        slots: Slots,
        codes: np.ndarray,
        truth: np.ndarray,
        labels: np.ndarray,
        base: np.ndarray,
        n_classes: int,
    ) -> None:
        """`truth` and the model's `labels` are class positions, in random order."""
        rng, cells, n = np.random.default_rng(0), slots.locate(codes), len(codes)
        finite = base[np.isfinite(base)] if np.isfinite(base).any() else np.zeros(1)
        low, self.centre, high = np.quantile(finite, [0.25, 0.5, 0.75]).tolist()
        self.slots, self.scale = slots, (high - low) / 2 or float(finite.std()) or 1.0
        scores = np.zeros((2, n, n_classes))
        folds = [np.arange(n) % _FOLDS == k for k in range(_FOLDS) if n >= _LEAST_ROWS]
        with threadpool_limits(1, "blas"):
            settings = n_classes, choose_penalty(slots, cells, truth, n_classes, folds), rng
            for out in folds:
                model = OutcomeModel(slots, cells.take(~out), truth[~out], *settings)
                scores[:, out] = model.scores(cells.take(out))
            self.outcomes = OutcomeModel(slots, cells, truth, *settings)
        leads = _leads(scores, labels)
        self.typical_leads = np.median(leads, axis=1, keepdims=True)
        inputs = np.vstack([np.ones(n), self._compress(base), leads - self.typical_leads])
        self.weights = _fit_weights(inputs.T, truth == labels)
        per_row = [cells.read(own) for own in self.outcomes.effects]
        self.mean_effects = np.mean(per_row, axis=1)

    def doubts(self, codes: np.ndarray, labels: np.ndarray, base: np.ndarray) -> Doubts:
        """A label that is no known class counts as surely wrong."""
        scores = self.outcomes.scores(self.slots.locate(codes))
        leads = _leads(scores, labels) - self.typical_leads
        from_base = -self.weights[1] * self._compress(base)
        from_outcomes = -self.weights[2] * leads[0] - self.weights[3] * leads[1]
        own = labels[:, None] == np.arange(scores.shape[2])
        error = special.expit(from_base + from_outcomes - self.weights[0])
        error = np.where(own.any(axis=1), error, 1.0)
        others = np.where(own, -np.inf, scores[0] + scores[1]) / 2
        others -= np.logaddexp.reduce(others.T, axis=0)[:, None]
        shares = special.exp2(others / np.log(2))  # numpy's exp can vary with the layout
        return Doubts(
            np.where(own, 1 - error[:, None], error[:, None] * shares),
            error,
            from_base,
            from_outcomes,
        )

    def factors(self, codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return how far each cell speaks for the label, against the likeliest other."""
        cells, rows = self.slots.locate(codes), np.arange(len(codes))
        scores = self.outcomes.scores(cells).sum(axis=0)
        own = labels[:, None] == np.arange(scores.shape[1])
        effects = np.array([cells.read(own) for own in self.outcomes.effects])
        effects -= self.mean_effects[:, None]
        rivals = np.where(own, -np.inf, scores).argmax(axis=1)
        return effects[own.argmax(axis=1), rows] - effects[rivals, rows]

    def _compress(self, base: np.ndarray) -> np.ndarray:
        spread = np.clip((base - self.centre) / self.scale, -1e9, 1e9)
        return np.sign(spread) * special.log1p(np.abs(spread))


def _leads(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.clip([leads_of(own, labels) for own in scores], -_MAX_LEAD, _MAX_LEAD)


def _fit_weights(inputs: np.ndarray, right: np.ndarray) -> np.ndarray:
    trust = np.sqrt(len(right) / (len(right) + _ROWS_FOR_TRUST))
    deviations = _PRIOR_SD * [1, 1, trust, trust]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, surprise = inputs @ weights, (weights - _PRIOR_MEAN) / deviations
        loss = np.sum(np.logaddexp(0, odds) - right * odds) + surprise @ surprise / 2
        return loss, (special.expit(odds) - right) @ inputs + surprise / deviations

    return optimize.minimize(objective, _PRIOR_MEAN, jac=True, bounds=_BOUNDS).x
