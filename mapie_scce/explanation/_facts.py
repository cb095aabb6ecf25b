"""The values behind one explanation."""

from typing import Any, NamedTuple

import numpy as np

from .._saving import saved_as
from .._table import Table


@saved_as("change")
class Change(NamedTuple):
    feature: Any
    value: Any
    counterfactual: Any
    share: float
    # As people read them. The model was asked about the rounded value.
    shown_feature: str
    shown_value: str
    shown_counterfactual: str
    role: str = "change"  # or "linked" to a change that tells of it, or "derived"


@saved_as("factor")
class Factor(NamedTuple):
    shown_feature: str
    shown_value: str
    weight: float  # positive for the prediction


@saved_as("details")
class Details(NamedTuple):
    """What the explanations of one table share: its rows, and by cell, in table order."""

    rows: Table
    features: list[Any]
    values: np.ndarray
    weights: np.ndarray
    labels: list[str]  # the columns as people read them
    classes: list[Any]  # empty for a regressor


@saved_as("facts")
class Facts(NamedTuple):
    row: Any
    # As given to explain; "none" for a confidence without counterfactuals; or "handover",
    # where the change alters the decision and need not alter the label.
    kind: str
    prediction: Any
    accepted: bool
    confidence: float
    threshold: float
    cause: str
    counterfactual_label: Any
    changes: tuple[Change, ...]
    unusual: tuple[tuple[str, str], ...]  # of a novel row: column and value, as shown
    factors: tuple[Factor, ...] = ()  # largest in size first
    error_probability: float | None = None
    expected_cost: float | None = None
    spot_check: bool | None = None
    is_distance: bool = True  # whether the confidence is one

    @property
    def shown_changes(self) -> list[Change]:
        return [change for change in self.changes if change.role == "change"]
