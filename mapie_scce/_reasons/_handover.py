"""Reasons for a decision that no label's boundary makes: a deferral, or a regressor's."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._reference import OneClassError
from .._table import (
    Schema,
    Table,
    count_rows,
    index_of,
    output_table,
    table_from_codes,
    take_rows,
)
from .._utils import check_option
from ..confidence import Capabilities, EstimatedDistance, Scorer
from ..explainers import BoundarySearch
from ..explanation import Explanations, restated
from ..models import BlackBox
from ._reasoner import Reasoner

SAMPLE_SIZE = 1_000


@dataclass(frozen=True, eq=False)
class Handover:
    """Searches the boundary of `accepts` itself, as if that were a model."""

    schema: Schema
    sample: np.ndarray | None  # the codes of some rows of fit; format 1 has none
    accepts: Callable[[Table], np.ndarray]
    predict: Callable[[Table], np.ndarray]
    cause: str
    classes: list[Any]
    scores: np.ndarray
    constraints: Mapping[str, Any]

    def explain(
        self,
        X: Table,
        columns: dict[str, np.ndarray],
        kind: str,
        names: Mapping[Hashable, str] | None,
        lock: Iterable[Hashable] | None,
    ) -> Explanations:
        check_option(kind, "kind", ("counterfactual", "acceptance"))
        if self.sample is None:
            raise ValueError(
                "This object is from a release that stored no rows for reasons. Fit it "
                "again."
            )
        gate, accepted = BlackBox(self.accepts), columns["accepted"]
        search = BoundarySearch(
            fit_queries=3 * SAMPLE_SIZE, random_state=0, **self.constraints
        )
        estimate = EstimatedDistance(search)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # they are about its estimates
            try:
                estimate.fit(gate, table_from_codes(self.schema, self.sample))
                found_by = Scorer(estimate, gate).search
            except OneClassError:  # all rows are decided alike
                found_by = None
        reasoner = Reasoner(
            self.schema,
            Capabilities(),
            found_by,
            self.accepts,
            "counterfactual",
            names,
            lock,
            self.classes,
        )
        causes = np.where(accepted, "", self.cause).astype(object)
        decided = columns | {"prediction": accepted, "cause": causes}
        items = reasoner.explain(
            X, index_of(X), decided, [()] * count_rows(X), self.scores, None
        )
        found = Explanations(
            items, output_table(columns, like=X), take_rows(X, np.arange(0))
        )
        variants = found.counterfactuals
        labels = self.predict(variants).tolist() if count_rows(variants) else []
        return restated(found, columns["prediction"].tolist(), labels)
