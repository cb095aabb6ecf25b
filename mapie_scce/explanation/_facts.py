"""The values behind one explanation."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._calibration._assessment import INVALID, NOVEL, Cause
from .._saving._parts import saved_as
from .._utils._types import Cell, Label, Table


@saved_as("change")
class Change(NamedTuple):
    feature: Hashable
    value: Cell
    counterfactual: Cell
    share: float
    # As people read them. The model was asked about the rounded value.
    shown_feature: str
    shown_value: str
    shown_counterfactual: str
    role: str = "change"  # or "linked" to a change that tells of it, "derived" or "words"


@saved_as("factor")
class Factor(NamedTuple):
    shown_feature: str
    shown_value: str
    weight: float  # positive for the prediction
    rival: Label = None  # the label that it points to, if it is against the prediction
    level: str = ""  # of a number among the reference rows: "low", "typical" or "high"


@saved_as("word")
class Word(NamedTuple):
    feature: Hashable
    text: str
    weight: float  # positive for the prediction
    is_deleted: bool  # in the change


@saved_as("details")
class Details(NamedTuple):
    """What the explanations of one table share: its rows, and by cell, in table order."""

    rows: Table
    features: list[Hashable]
    values: np.ndarray
    weights: np.ndarray
    labels: list[str]  # the columns as people read them
    classes: list[Label]  # empty for a regressor


@saved_as("facts")
class Facts(NamedTuple):
    row: Hashable
    # As given to explain; "none" for a confidence without counterfactuals; or "handover",
    # where the change alters the decision and need not alter the label.
    kind: str
    prediction: Label
    accepted: bool
    confidence: float
    threshold: float
    cause: Cause | None  # of the rejection
    counterfactual_label: Label
    changes: tuple[Change, ...]
    unusual: tuple[tuple[str, str], ...]  # of a novel row: column and value, as shown
    factors: tuple[Factor, ...] = ()  # largest in size first
    columns: Mapping[str, Any] = {}  # the confidence's own, as in the decisions
    spot_check: bool | None = None
    meaning: str = ""  # of the confidence
    words: tuple[Word, ...] | None = None  # of its text, if the reason is in words

    @property
    def is_novel(self) -> bool:
        return self.cause is not None and self.cause.name == NOVEL.name

    @property
    def error_probability(self) -> float | None:
        """The estimated chance that the prediction is wrong, if the confidence has one."""
        return None if self.cause == INVALID else self.columns.get("error_probability")

    @property
    def factors_from(self) -> str:
        """Where the factors come from, unless they are the student's."""
        return self.cause.factors_from if self.cause else ""

    @property
    def shown_changes(self) -> list[Change]:
        return [change for change in self.changes if change.role in ("change", "words")]


@saved_as("origin")
class Origin(NamedTuple):
    """The classifier that made a queue."""

    digest: str
    classes: list[Label]
