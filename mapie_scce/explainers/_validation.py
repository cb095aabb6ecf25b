"""Check an `explainer` parameter, before a model is fitted or asked."""

from typing import Any

from .._reference import Domain
from .._table import Schema, Table, as_table, refuse_sparse
from ._base import BaseExplainer, constraints_of


def check_explainer_type(explainer: Any) -> None:
    if not isinstance(explainer, BaseExplainer | None):
        raise TypeError(
            "explainer must be an instance of a BaseExplainer, such as "
            f"BoundarySearch(); got {explainer!r}."
        )


def check_searchable(explainer: BaseExplainer, X: Table) -> None:
    """Refuse a table that cannot be searched, before a model is fitted on it."""
    refuse_sparse(X)
    given, X = constraints_of(explainer), as_table(X)
    if not all(
        isinstance(value, str | None) and value in ("auto", None) for value in given
    ):
        Domain(Schema(X), given, X)
