"""A fitted explainer as the rest of the library uses it."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from .._reference._batch import Batch
from .._reference._replay import Replay
from .._reference._rows import Reference
from .._student._student import Student
from .._table._chunks import Chunking
from .._utils._estimator import overrides
from ..distances._latent import LatentSpace
from ..distances._measures import Distance
from ._base import BaseExplainer
from ._bisection import Bisection
from ._result import Found


@runtime_checkable
class Stepwise(Protocol):
    """An explainer that has a student, and whose search can be stopped early."""

    _student: Student

    def _start_paths(self, batch: Batch) -> Bisection: ...


@runtime_checkable
class Embedding(Protocol):
    """An explainer that searches in a latent space."""

    @property
    def _latent_space(self) -> LatentSpace: ...


def student_of(explainer: BaseExplainer) -> Student | None:
    return explainer._student if isinstance(explainer, Stepwise) else None


def latent_space_of(explainer: BaseExplainer) -> LatentSpace | None:
    return explainer._latent_space if isinstance(explainer, Embedding) else None


@dataclass(frozen=True, eq=False)
class Search:
    """An explainer, the distance that measures what it finds, and a student if any."""

    explainer: BaseExplainer
    distance: Distance
    student: Student | None

    @property
    def reference(self) -> Reference:
        return self.explainer.reference_

    @property
    def chunking(self) -> Chunking:
        return self.explainer._chunking

    @property
    def student_for_reasons(self) -> Student:
        return self.student or self.explainer._stand_in_student

    def find(self, batch: Batch) -> Found:
        """Return counterfactuals that the model has confirmed."""
        return self.explainer._find(batch)

    def start(self, batch: Batch) -> Bisection | None:
        """Return the search of `find` to run step by step, if its steps bound the score."""
        explainer = self.explainer
        if (
            isinstance(explainer, Stepwise)
            and self.distance.monotone
            and getattr(explainer, "device", None) is None
            and not overrides(explainer, "generate")
            and not self.reference.domain.has_functions  # they can move or undo a step
        ):
            return explainer._start_paths(batch)
        return None

    def measure(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return each point's distance from its `source` row."""
        return self.distance(batch, points, source) if len(points) else np.zeros(0)

    def describe_failures(self, failed: np.ndarray, errors: np.ndarray | None) -> str:
        return self.explainer._describe_failures(failed, errors)

    def replay(self) -> Replay:
        """Return reference rows with which to check the model."""
        known = self.reference
        margins = self.student.margins(known.codes) if self.student else None
        labels = known.classes[known.labels]
        return Replay.near_boundary(known.schema, known.true_codes, labels, margins)
