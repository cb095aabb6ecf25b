"""From `metric` and `metric_params` to a fitted distance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._reference._rows import Reference
from .._table._schema import Schema
from .._utils._checks import check_option
from ._formulas import FORMULAS
from ._measures import Distance, GowerDistance, LearnedDistance, StandardisedDistance

METRICS = ("learned", *FORMULAS, "gower")


def check_metric(metric: Any, params: Mapping[str, Any] | None) -> None:
    if callable(metric):
        return
    check_option(metric, "metric, unless it is a callable,", METRICS)
    allowed = ["weights", "p"] if metric == "minkowski" else ["weights"]
    if unknown := [key for key in params or {} if key not in allowed]:
        raise ValueError(
            f"metric_params holds {unknown}, but metric={metric!r} takes only {allowed}."
        )
    if not (p := (params or {}).get("p", 1)) > 0:
        raise ValueError(f"metric_params['p'] must be positive; got {p!r}.")


def fit_distance(
    metric: Any, params: Mapping[str, Any] | None, reference: Reference
) -> Distance:
    """Return the distance that `metric` names, scaled on the reference rows."""
    options = dict(params or {})
    weights = _read_weights(options.pop("weights", None), reference.schema)
    if metric == "learned":
        return LearnedDistance(weights)
    if metric == "gower":
        return GowerDistance(reference, weights)
    return StandardisedDistance(reference, weights, metric, options)


def _read_weights(given: Any, schema: Schema) -> np.ndarray:
    """Return a weight per column, in the schema's order."""
    weights = np.ones(len(schema.names))
    if isinstance(given, Mapping):
        for name, weight in given.items():
            weights[schema.position(name, "metric_params['weights']")] = weight
    elif given is not None:
        weights = np.array(given, dtype=float)
    legal = np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()
    if weights.shape != (len(schema.names),) or not legal:
        raise ValueError(
            f"metric_params['weights'] must be {len(schema.names)} numbers or a dict by "
            f"column, none negative and not all zero; got {given!r}."
        )
    return weights if isinstance(given, Mapping) else weights[schema.places]
