"""A model that gives a score or a grade, cut into bands by the user's policy.

A grade is read as its *step*: its position in the user's `order`. The *edges* are the
cutoffs as numbers, on the scale of the scores or the steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils._labels import label_array
from .._utils._types import Model, Table
from ._black_box import BlackBox, network_of
from ._remote import forget_replies
from ._replies import outside, read_replies


class Bands(NamedTuple):
    """The band of each of some rows, and how far they are from the other bands.

    Distances are in units of the score. For grades, one step is 1, and a cutoff lies
    halfway between two steps.
    """

    labels: np.ndarray  # (n_rows,): the label of the row's band, or None without a score
    margins: np.ndarray  # (n_rows,): the distance to the nearest cutoff
    names: np.ndarray  # (n_bands,): the label of each band
    distances: np.ndarray  # (n_rows, n_bands): to each band; 0 or less for the row's own


class ScoreModel(BlackBox):
    """Cut a trained model's score or grade into the bands that your policy draws.

    Parameters
    ----------
    model : callable, object with `predict`, torch module or RemoteModel
        From a table to one score or grade per row. It is never fitted.
    cutoffs : value or list of values
        Where each band but the first begins, ascending. A value at a cutoff belongs to
        the band above it.
    classes : array-like, default=None
        The label of each band, from the lowest. By default 0, 1 and so on.
    order : list, default=None
        For a model that gives grades: all of them, from the lowest to the highest.

    See Also
    --------
    ScoreMargin : The confidence that reads the score.
    RemoteModel : For a model behind an API.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce import ScoreModel
    >>> policy = ScoreModel(lambda X: X[:, 0], [620], classes=["decline", "approve"])
    >>> policy.predict(np.array([[619], [620]])).tolist()
    ['decline', 'approve']
    """

    device = None

    def __init__(
        self,
        model: Model,
        cutoffs: Any,
        *,
        classes: ArrayLike | None = None,
        order: Sequence[Any] | None = None,
    ) -> None:
        self.model = model
        self.cutoffs = cutoffs
        self.classes = classes
        self.order = order

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels of the bands."""
        return np.unique(self._names(self._edges()))

    def _answers(self, X: Table) -> np.ndarray:
        return self._bands(X).labels

    def _bands(self, X: Table) -> Bands:
        """Ask the model for the rows' scores, and place them among the cutoffs."""
        self._check_params()
        edges = self._edges()
        names = self._names(edges)
        values = self._values(X)
        # A row without a score is put on the first edge, so that its margin is 0.
        is_missing = np.isnan(values)
        scores = np.where(is_missing, edges[0], values)
        score_minus_edge = scores[:, None] - edges  # (n_rows, n_edges)
        # Band k runs from edge k - 1 to edge k. A score's distance to it is how far it lies
        # below the lower edge, or above the upper one. The first band has no lower edge and
        # the last no upper one, so they are padded with 0. Both are (n_rows, n_bands).
        below_lower_edge = np.pad(-score_minus_edge, [(0, 0), (1, 0)])
        above_upper_edge = np.pad(score_minus_edge, [(0, 0), (0, 1)])
        distances = np.maximum(below_lower_edge, above_upper_edge)
        n_edges_reached = np.sum(score_minus_edge >= 0, axis=1)  # the number of the band
        labels = names[n_edges_reached]
        if is_missing.any():
            labels = np.where(is_missing, np.array(None), labels)
        margins = np.abs(score_minus_edge).min(axis=1)
        return Bands(labels, margins, names, distances)

    def _edges(self) -> np.ndarray:
        """Check the cutoffs, and return them as numbers.

        A cutoff that is a grade becomes its step minus 0.5: halfway to the grade below.
        """
        cutoffs = label_array(np.ravel(np.array(self.cutoffs, dtype=object)))
        if self.order is None:
            edges = pd.to_numeric(pd.Series(cutoffs), errors="coerce").to_numpy(float)
            if not np.isfinite(edges).all():
                raise ValueError(
                    f"cutoffs must be finite numbers; got {self.cutoffs!r}. For grades, "
                    "list them all in order=, from the lowest to the highest."
                )
        else:
            edges = self._steps(cutoffs) - 0.5
            if np.isnan(edges).any():
                raise ValueError(
                    f"cutoffs holds the grade {cutoffs[np.isnan(edges)][0]!r}, which is "
                    f"not in order={list(self.order)}. Add it there, in its place."
                )
            if np.any(edges < 0):
                raise ValueError(
                    f"cutoffs holds the lowest grade, {next(iter(self.order))!r}, so no "
                    "grade lies below it. A cutoff is the first grade of the band above."
                )
        if not len(edges) or np.any(np.diff(edges) <= 0):
            raise ValueError(
                "cutoffs must be one or more different values in ascending order; got "
                f"{self.cutoffs!r}. Sort them, and classes with them."
            )
        return edges

    def _names(self, edges: np.ndarray) -> np.ndarray:
        """Return the label of each band."""
        names = (
            np.arange(len(edges) + 1) if self.classes is None else label_array(self.classes)
        )
        if names.shape != (len(edges) + 1,):
            raise ValueError(
                f"{len(edges)} cutoffs make {len(edges) + 1} bands, and classes is "
                f"{self.classes!r}. Name each band, from the lowest."
            )
        return names

    def _values(self, X: Table) -> np.ndarray:
        """Return each row's score, or the step of its grade. A missing one is NaN."""
        network = network_of(self.model)  # None, unless the model is a torch module
        if network:
            answers = read_replies(network.run(X).cpu().double().numpy(), X)
        else:
            box = self.model if isinstance(self.model, BlackBox) else BlackBox(self.model)
            answers = box._answers(X)  # `predict` would refuse scores, which are no labels
        if answers.ndim > 1:
            raise ValueError(
                f"The model gave {answers.shape[1]} values per row, and ScoreModel needs "
                "one. Wrap it in a function that picks the score."
            )
        if self.order is None:
            values = pd.to_numeric(pd.Series(answers), errors="coerce").to_numpy(float)
        else:
            values = self._steps(answers)
        # A row with a missing or failed reply goes to review. Any other reply that is no
        # score is an error, and must not stay in the model's cache.
        is_missing_or_failed = outside(answers, classes=None)
        unreadable = answers[np.isnan(values) & ~is_missing_or_failed].tolist()
        if unreadable:
            forget_replies(self.model, unreadable)
            what = f"{unreadable[0]!r}, which is no score"
            if self.order is not None:
                what = f"the grade {unreadable[0]!r}, which is not in {list(self.order)}"
            raise ValueError(
                f"The model gave {what}. For grades, list them all in order=, from the "
                "lowest to the highest. To send such a row to review, return None."
            )
        return values

    def _steps(self, grades: np.ndarray) -> np.ndarray:
        """Return each grade's position in `order`, or NaN."""
        order = pd.Index(label_array(self.order), dtype=object)
        if order.has_duplicates:
            raise ValueError(f"order must list each grade once; got {self.order!r}.")
        steps = order.get_indexer(grades.astype(object))  # -1 for a grade that is not in it
        return np.where(steps < 0, np.nan, steps)
