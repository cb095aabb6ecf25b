"""Distances between rows and their counterfactuals.

Choose one by name, through the `metric` of `CounterfactualDistance`.
"""

from ._base import Distance as Distance
from ._choose import check_metric as check_metric, fit_distance as fit_distance
from ._gower import closest_by_gower as closest_by_gower
from ._latent import (
    LatentDistance as LatentDistance,
    LatentSpace as LatentSpace,
    ask_scores as ask_scores,
)
