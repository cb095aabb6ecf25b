"""Signed distances from rows to every class."""

import functools

import numpy as np

from .._reference import Batch
from .._table import Table
from ._base import Evidence
from ._counterfactual import CounterfactualDistance


def class_distances(
    confidence: CounterfactualDistance, X: Table, classes: np.ndarray
) -> np.ndarray:
    """Return minus the confidence for a row's own class, else the distance to the class.

    It is infinite where no counterfactual of that class is found.
    """
    evidence = confidence._map(functools.partial(_measure_chunk, classes=classes), X)
    confidence._report(evidence)
    return evidence["distances"]


def _measure_chunk(
    confidence: CounterfactualDistance, X: Table, classes: np.ndarray
) -> Evidence:
    reference = confidence.explainer_.reference_
    batch = Batch(reference, X)
    evidence = confidence._search(batch)[0]
    distances = np.full((len(batch.codes), len(classes)), np.inf)
    known = reference.classes.tolist()
    for column, label in enumerate(classes.tolist()):
        if label in known:
            # With two classes, the search for any other label was the search for this.
            aimed = evidence
            if len(classes) > 2:
                aimed = confidence._search(batch.aimed_at(known.index(label)))[0]
            distances[:, column] = np.where(aimed["failed"], np.inf, aimed["confidence"])
    own = batch.predictions[:, None] == classes
    return evidence | {
        "distances": np.where(own, -evidence["confidence"][:, None], distances)
    }
