"""A search for decisions that no label's boundary makes: a deferral, or a regressor's."""

import warnings
from collections.abc import Callable

import numpy as np

from .._reference._rows import OneClassError
from .._table._encoded import table_from_codes
from .._table._schema import Schema
from .._utils._types import Table
from ..distances._choose import fit_distance
from ..explainers._base import constraints_of
from ..explainers._boundary import BoundarySearch
from ..explainers._search import Search, student_of

SAMPLE_SIZE = 1_000  # rows of fit that an estimator keeps for this
DECISION_KINDS = ("counterfactual", "acceptance")  # here these are the same


def search_decisions(
    accepts: Callable[[Table], np.ndarray],
    schema: Schema,
    sample: np.ndarray | None,
    model_search: Search | None = None,
) -> Search | None:
    """Learn the boundary between accepted and rejected rows, from the codes of a sample.

    It keeps the constraints of `model_search`. It is None if all rows are decided alike.
    """
    if sample is None:
        raise ValueError(
            "This object is from a release that stored no rows for reasons. Fit it again."
        )
    constraints = constraints_of(model_search.explainer)._asdict() if model_search else {}
    explainer = BoundarySearch(fit_queries=3 * SAMPLE_SIZE, random_state=0, **constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # fit has given those about the table
        try:
            explainer.fit(accepts, table_from_codes(schema, sample))
        except OneClassError:
            return None
    student = student_of(explainer)
    distance = fit_distance("learned", None, explainer.reference_).using(student)
    return Search(explainer, distance, student)
