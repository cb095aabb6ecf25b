"""What a confidence or an explainer is fitted on, and how it gets there."""

import operator
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._table._containers import as_table, take_rows, text_form_of
from .._table._schema import Schema
from .._utils._estimator import overrides
from .._utils._types import Model, Table


class TrainingSet(NamedTuple):
    """The reference rows with their one schema, and what else is known of them."""

    schema: Schema
    X: Table
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    # If the model has seen X: copies of it, each with the labelled rows that it has not.
    folds: Iterable[tuple[Model, np.ndarray]] | None = None

    def take(self, rows: np.ndarray) -> "TrainingSet":
        X = take_rows(self.X, rows)
        y, groups = (None if v is None else v[rows] for v in (self.y, self.groups))
        return TrainingSet(self.schema.of_rows(X), X, y, groups)


class ProtectedModel:
    """The model as a user's own `fit` gets it, where columns are protected.

    That `fit` takes only a model and rows. So the model carries the columns' names to any
    of our parts that it is passed on to, in any thread.
    """

    def __init__(self, model: Model, names: Collection[Hashable]) -> None:
        self._wrapped, self._protected_names = model, names

    def predict(self, X: Table) -> Any:
        return self._wrapped.predict(X)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def __getitem__(self, key: Any) -> Any:
        return self._wrapped[key]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._wrapped,), 0)  # it is saved as the model itself


def read_training_set(model: Model, X: Any) -> tuple[Model, TrainingSet]:
    """Read the arguments of a public `fit(model, X_reference)`."""
    carrier = getattr(model, "__self__", model)
    protected: Collection[Hashable] = ()
    if isinstance(carrier, ProtectedModel):
        model, protected = carrier._wrapped, carrier._protected_names
    table = as_table(X)
    return model, TrainingSet(Schema(table, protected, text_form_of(X)), table)


def fit_part(part: Any, model: Model, data: TrainingSet) -> None:
    """Fit a confidence or an explainer: ours on `data`, and a user's by its `fit`."""
    if hasattr(part, "_fit") and not overrides(part, "fit"):
        part._fit(model, data)
        return
    protected = data.schema.protected_names
    handed = ProtectedModel(model, protected) if protected else model
    labels = [data.y] if getattr(part, "requires_labels", False) else []
    part.fit(handed, data.schema.as_given(data.X), *labels)
    for name, value in list(vars(part).items()):
        if value is handed:
            setattr(part, name, model)
    for inner in part, *vars(part).values():
        schema = getattr(inner, "_schema", None)
        if isinstance(schema, Schema) and (
            set(schema.names) & set(protected) - set(schema.protected_names)
        ):
            raise ValueError(
                f"The {type(inner).__name__} in {type(part).__name__}.fit would read the "
                f"protected columns {list(protected)}. Fit it on the very model that fit "
                "gets, which carries their names, and not on a function around that."
            )
