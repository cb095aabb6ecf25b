"""What a confidence has learned of the model, and the reasons that come of it.

This is the one seam between tables and text. `_tables.py` and `_words.py` each have a
subclass, and nothing above them asks which it is.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from .._calibration._assessment import INVALID
from .._calibration._queue import Decided
from .._reference._constraints import Constraints, positions_of
from .._reference._replay import Replay
from .._student._error_model import ErrorModel, Inputs
from .._table._chunks import Chunking
from .._table._containers import take_rows
from .._table._encoded import Encoded
from .._table._schema import Schema
from .._text._features import Encoder
from .._utils._checks import check_option
from .._utils._types import ColumnNames, ColumnWords, Label, Table
from ..explanation._explanation import Explanation
from ..explanation._explanations import Explanations
from ..explanation._facts import Change, Details, Factor, Facts, Word
from ._describing import Describer

KINDS = ("counterfactual", "acceptance", "semifactual")


class Request(NamedTuple):
    """The arguments of `explain`, and then what the classifier adds to them."""

    kind: str
    names: ColumnWords
    lock: ColumnNames
    classes: Sequence[Label] = ()  # a change must lead to one of these
    accepts: Any = None  # from made-up rows to which of them would get an answer
    own_factors: Any = None  # the confidence's `_factors`
    n_jobs: int | None = None

    def checked(self, schema: Schema, kinds: Sequence[str] = KINDS) -> "Request":
        """Refuse bad arguments, before the model is asked anything."""
        check_option(self.kind, "kind", kinds)
        schema.labels_with(self.names)
        locked = positions_of(schema, self.lock, "lock")
        return self._replace(names=self.names or {}, lock=[schema.names[j] for j in locked])


class Reasons(NamedTuple):
    """What was found for some rows: lists by row, and arrays by row and table column."""

    kind: str  # as in `Facts`
    changes: Sequence[tuple[Change, ...]]
    labels: Sequence[Label]  # of the changed rows
    factors: Sequence[tuple[Factor, ...]]
    values: np.ndarray
    weights: np.ndarray
    variants: Table = None  # the changed rows
    words: Sequence[tuple[Word, ...]] | None = None


class ReasonFinder(Protocol):
    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons: ...


class Surrogate:
    """That of a confidence which has learned nothing of the model. It finds no change."""

    kinds: Sequence[str] = KINDS  # of change, that `explain` may ask for
    chunking = Chunking()
    constraints = Constraints(linked="auto")
    encoder: Encoder = None
    error_model: type[ErrorModel] = ErrorModel  # learns the outcomes from `inputs`

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def classes(self) -> np.ndarray | None:
        """Return the labels that the model gave at fit, if it was asked."""
        return None

    def replay(self) -> Replay | None:
        """Return rows of fit with which to check the model, if any are kept."""
        return None

    def inputs(self, X: Table) -> Inputs:
        """Return rows as the outcome models read them."""
        return Encoded(self.schema, X).codes

    def as_if_new(self, X: Table, confidence: np.ndarray) -> np.ndarray:
        """Return the confidence that rows of fit would have if they were new."""
        return confidence

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Return the rows' values, and any factors that the confidence has itself."""
        describer = Describer(Encoded(self.schema, X), [], request.names or {})
        weights, rivals = np.zeros(X.shape), np.full(X.shape, None)
        put_own_factors(weights, rivals, describer, decided, request)
        nothing, order = [()] * len(weights), np.argsort(self.schema.places)
        factors = describer.factors(weights, rivals, nothing)
        values = describer.values[:, order]
        return Reasons("none", nothing, nothing, factors, values, weights[:, order])


def put_own_factors(
    weights: np.ndarray,
    rivals: np.ndarray,
    describer: Describer,
    decided: Decided,
    request: Request,
) -> None:
    """Overwrite the factors of the rows whose cause has factors of its own."""
    at = np.flatnonzero([bool(cause and cause.factors_from) for cause in decided.causes()])
    if len(at):
        rows = take_rows(describer.encoded.table, at)
        own_weights, own_rivals = request.own_factors(rows, decided.rows.prediction[at])
        weights[at], rivals[at] = (
            own_weights[:, describer.schema.places],
            own_rivals[:, None],
        )


def explain_rows(
    finder: ReasonFinder,
    schema: Schema,
    X: Table,
    decided: Decided,
    index: pd.Index,
    request: Request,
    calibration_scores: np.ndarray,
    unusual: Mapping[int, tuple[tuple[str, str], ...]] | None = None,
) -> Explanations:
    """Put each row's reason beside its decision.

    `unusual` has the strangest values of the novel rows, by position.
    """
    decisions, no_rows = decided.to_table(X, index), take_rows(X, np.arange(0))
    if not len(index):
        return Explanations([], decisions, no_rows)
    found, names = finder.find_reasons(X, decided, request), schema.table_names
    labels = schema.in_table_order(schema.labels_with(request.names))
    shown = [j for j, name in enumerate(names) if name not in schema.protected_names]
    details = Details(
        take_rows(X, np.arange(len(index))),
        [names[j] for j in shown],
        found.values[:, shown],
        found.weights[:, shown],
        [labels[j] for j in shown],
        list(request.classes),
    )
    columns = {name: values.tolist() for name, values in decided.columns.items()}
    items = []
    for i, (row, cause) in enumerate(zip(index, decided.causes(), strict=True)):
        facts = Facts(
            row=row,
            kind=found.kind,
            prediction=columns["prediction"][i],
            accepted=columns["accepted"][i],
            confidence=columns["confidence"][i],
            threshold=columns["threshold"][i],
            cause=cause,
            counterfactual_label=found.labels[i] if found.changes[i] else None,
            changes=found.changes[i],
            unusual=(unusual or {}).get(i, ()),
            factors=found.factors[i],
            columns={name: columns[name][i] for name in decided.rows.columns},
            spot_check=columns["spot_check"][i] if "spot_check" in columns else None,
            meaning=decided.rows.meaning,
            words=found.words[i] if found.words else None,
        )
        if cause == INVALID:  # there is no label to explain
            facts = facts._replace(changes=(), factors=(), counterfactual_label=None)
        items.append(Explanation(facts, found.variants, i, calibration_scores, details))
    return Explanations(items, decisions, no_rows)
