"""The values behind one explanation."""

from typing import Any, NamedTuple

from .._saving import saved_as


@saved_as("change")
class Change(NamedTuple):
    feature: Any
    value: Any
    counterfactual: Any
    share: float
    # As people read them. The model was asked about the rounded value too.
    shown_feature: str
    shown_value: str
    shown_counterfactual: str


@saved_as("factor")
class Factor(NamedTuple):
    feature: Any
    value: Any
    weight: float  # positive for the prediction
    shown_feature: str
    shown_value: str


@saved_as("facts")
class Facts(NamedTuple):
    row: Any
    kind: str  # as given to explain, or "none" for a confidence without counterfactuals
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
