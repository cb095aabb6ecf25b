"""Distances in the latent space of ILS."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._reference import Batch
from ..distances._standardised import apply_formula
from ..explainers import ILS


def check_latent(explainer: Any, params: Mapping[str, Any] | None) -> None:
    if not isinstance(explainer, ILS):
        raise ValueError(
            "space='latent' needs an explainer with a latent space. Pass "
            "explainer=ILS(), or keep space='input'."
        )
    if "weights" in (params or {}):
        raise ValueError(
            "Column weights have no meaning with space='latent', whose axes mix the "
            "columns. Drop them, or use space='input'."
        )


def latent_distances(
    explainer: Any,
    metric: Any,
    params: Mapping[str, Any] | None,
    batch: Batch,
    points: np.ndarray,
    source: np.ndarray,
) -> np.ndarray:
    rows = explainer._embed(batch, batch.codes, np.arange(len(batch.codes)))[source]
    points = explainer._embed(batch, points, source)
    if metric == "gower":
        return np.minimum(np.abs(rows - points) / explainer.latent_ranges_, 1).mean(axis=1)
    formula = "cosine" if metric == "learned" else metric
    return apply_formula(formula, dict(params or {}), rows, points)
