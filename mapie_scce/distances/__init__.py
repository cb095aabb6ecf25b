"""Distances between rows and their counterfactuals.

Choose one by name, through the `metric` of `CounterfactualDistance`.
"""

from ._choose import check_metric, fit_distance
from ._latent import LatentDistance, LatentSpace, ask_scores
from ._measures import Distance, closest_by_gower
