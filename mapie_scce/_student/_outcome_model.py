"""Small models of the true label."""

import numpy as np

from .._saving import saved_as
from .._utils import on_grid
from ._estimate import leads_of
from ._slots import Cells, Slots, one_input_per_column
from ._training import Penalty, Trainer, additive_scores
from ._trees import Boosting, boost

_BOOSTING = Boosting(
    n_trees=200, depth=6, rate=0.1, penalty=5, rows_per_tree=1500, noise=0.5
)
_PENALTIES = [Penalty(30.0, 0.3, 1.0), Penalty(8.0, 0.3, 4.0), Penalty(1.5, 0.5, 4.0)]
_BITS = 12


@saved_as("outcome model")
class OutcomeModel:
    """An effect per column and class, and boosted trees."""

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
        self.inputs = one_input_per_column(slots, effects, cells)
        self.inputs[(slots.first + slots.sizes)[~slots.categorical]] = -1e3  # gaps go left
        self.effects = on_grid(effects, _BITS).T.copy()
        sway = np.sum([cells.read(own).std(axis=0) for own in self.effects], axis=0)
        targets, weights = np.eye(n_classes)[labels], np.ones(len(labels))
        importance = sway + 0.3 * sway.mean() + 1e-9
        self.trees = boost(
            cells.read(self.inputs), targets, weights, importance, _BOOSTING, rng
        )

    def scores(self, cells: Cells) -> np.ndarray:
        """Return the scores of both models, by model, row and class."""
        trees = self.trees.scores(cells.read(self.inputs))
        return np.stack([additive_scores(self.effects, cells), trees])


def choose_penalty(
    slots: Slots, cells: Cells, labels: np.ndarray, n_classes: int, folds: list[np.ndarray]
) -> Penalty:
    """Return the penalty on the effects that best predicts the rows that `folds` mark."""

    def loss(penalty: Penalty) -> float:
        total = 0.0
        for out in folds:
            effects = Trainer(
                slots, cells.take(~out), labels[~out], n_classes, penalty
            ).fit_additive()
            scores = additive_scores(effects.T.copy(), cells.take(out))
            total += np.logaddexp(0, -leads_of(scores, labels[out])).sum()
        return total

    return min(_PENALTIES, key=loss)
