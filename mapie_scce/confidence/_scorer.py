"""Use any fitted confidence, through its capabilities or else through `score_samples`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._calibration import Assessment
from .._reference import Reference
from .._table import Chunking, Table, map_chunks, read_table, take_rows
from .._utils import check_scores, fill_gaps, sorted_labels
from ..models import ask_labels, is_metered
from ._base import BaseConfidence
from ._capabilities import Thresholds

_LIGHT_ROWS, _LIGHT_CELLS = 32_768, 2**20


class Scorer:
    """A fitted confidence and its model."""

    def __init__(self, confidence: BaseConfidence, model: Any) -> None:
        self.confidence, self.model = confidence, model
        self.can = confidence.__capabilities__()
        self.search = self.can.search() if self.can.search else None

    def assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Assess one chunk. Given `thresholds`, a score may be only a bound."""
        if thresholds and self.can.stop_early:
            return self.can.stop_early(X, thresholds)
        if self.can.assess:
            return self.can.assess(X)
        predictions = ask_labels(self.model, X)
        name = f"The output of {type(self.confidence).__name__}.score_samples"
        scores = check_scores(self.confidence.score_samples(X), name)
        if len(scores) != len(predictions):
            raise ValueError(
                f"{name} has {len(scores)} values for {len(predictions)} rows."
            )
        return Assessment(predictions, scores)

    def assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        """Assess one chunk. Without margins, each other class is a confidence away."""
        if self.can.class_margins:
            return self.can.class_margins(X, classes)
        rows = self.assess(X)
        signs = np.where(rows.prediction[:, None] == classes, -1, 1)
        return replace(rows, class_distances=signs * rows.confidence[:, None])

    def map(
        self,
        method: Callable[..., Assessment],
        X: Table,
        *per_row: np.ndarray | None,
        n_jobs: int | None = None,
        verbose: int = 0,
        **options: Any,
    ) -> Assessment:
        """Join what `method` makes of each chunk, and then warn."""
        own = self.search.chunking if self.search else Chunking()
        if self.can.is_light:
            own = own._replace(
                rows=max(min(_LIGHT_CELLS // X.shape[1], _LIGHT_ROWS), own.rows)
            )
        chunking = Chunking(
            own.rows,
            own.n_jobs if n_jobs is None else n_jobs,
            verbose or own.verbose,
            is_metered(self.model),
        )
        rows = Assessment.join(
            map_chunks(method, X, *per_row, chunking=chunking, **options)
        )
        if self.can.report:
            self.can.report(rows)
        return rows

    def classes(self, X: Table, y: Any) -> np.ndarray:
        """Return the model's classes. A bare function has none, so collect its labels."""
        if hasattr(self.model, "classes_"):
            return np.asarray(self.model.classes_)
        if self.search:
            labels = self.search.reference.classes
        else:
            labels = ask_labels(self.model, take_rows(X, slice(10_000)))
        y = None if y is None else fill_gaps(y)[0]
        if y is None or isinstance(y[0], str) != isinstance(labels[0], str):
            return sorted_labels(labels)
        return sorted_labels(labels, y)

    def class_distances(self, X: Table, classes: np.ndarray) -> np.ndarray:
        """Return minus the confidence for a row's own class, else the distance to it.

        It is infinite where no counterfactual of that class is found.
        """
        assert self.search is not None
        assert self.can.class_margins is not None
        X = read_table(self.search.reference.schema, X, type(self.confidence).__name__)
        rows = self.map(self.can.class_margins, X, classes=classes)
        return cast(np.ndarray, rows.class_distances)


def score_in_chunks(
    confidence: BaseConfidence,
    reference: Reference,
    assess: Callable[[Table], Assessment],
    X: Table,
) -> np.ndarray:
    """Serve the `score_samples` of a confidence that has its own `assess`."""
    X = read_table(reference.schema, X, type(confidence).__name__)
    return Scorer(confidence, reference.model).map(assess, X).confidence
