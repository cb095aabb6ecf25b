"""A linear model of one view of the rows, with out-of-fold scores."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from sklearn.svm import LinearSVC

from .._saving._parts import saved_as
from .._utils._arrays import on_grid

_FOLDS = 5
_COST_OF_WORDS = 0.5  # the machine's C, for a sparse view
_COST_OF_VECTORS = 1.0
_WIDE = 2**14  # columns, beyond which a mostly unused view is cut, as a hasher's is


@saved_as("linear")
class Linear(NamedTuple):
    """A score per class, scaled to be a logit."""

    weights: np.ndarray
    intercepts: np.ndarray
    columns: np.ndarray | None = None  # of the view, that have a weight; by default all

    def scores(self, view: Any) -> np.ndarray:
        view = view if self.columns is None else view[:, self.columns]
        return view @ self.weights + self.intercepts


def fit_linear(
    view: Any, labels: np.ndarray, n_classes: int, units: np.ndarray
) -> tuple[Linear, np.ndarray]:
    """Fit a support vector machine. Also return each row's out-of-fold scores.

    Rows with the same value in `units` share a fold.
    """
    columns = None
    if (
        view.shape[1] > _WIDE
        and 0 < len(used := np.unique(view.nonzero()[1])) < view.shape[1] / 2
    ):
        view, columns = view[:, used], used
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
    held_out = np.zeros((len(labels), n_classes))
    for fold in np.unique(folds):
        out = folds == fold
        held_out[out] = _fit_machine(view[~out], labels[~out], n_classes).scores(view[out])

    def log_loss(scale: float) -> float:
        logs = special.log_softmax(scale * held_out, axis=1)
        return -logs[np.arange(len(labels)), labels].mean()

    scale = optimize.minimize_scalar(log_loss, bounds=(0.5, 10), method="bounded").x
    weights, intercepts, _ = _fit_machine(view, labels, n_classes)
    model = Linear(
        on_grid(scale * weights, 12).astype(np.float32), scale * intercepts, columns
    )
    return model, scale * held_out


def _fit_machine(view: Any, labels: np.ndarray, n_classes: int) -> Linear:
    """Balance the classes, or every label that the model seldom gives looks doubtful."""
    seen = np.unique(labels)
    weights, intercepts = np.zeros((view.shape[1], n_classes)), np.full(n_classes, -1.0)
    intercepts[seen] = 1
    if len(seen) > 1:
        cost = _COST_OF_WORDS if sparse.issparse(view) else _COST_OF_VECTORS
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of many classes, or a loose fit
            machine = LinearSVC(
                C=cost, tol=0.01, dual=True, class_weight="balanced", random_state=0
            ).fit(view, labels)
        signs = np.array([-1, 1]) if len(seen) == 2 else 1  # two classes share one score
        weights[:, seen] = machine.coef_.T * signs
        intercepts[seen] = machine.intercept_ * signs
    return Linear(weights, intercepts)
