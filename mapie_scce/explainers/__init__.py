"""Generators of counterfactuals."""

from .._saving._saved import publish
from ._base import BaseExplainer, Counterfactuals
from ._boundary import BoundarySearch
from ._checks import check_explainer
from ._dice import DiCE
from ._growing_spheres import GrowingSpheres
from ._ils import ILS
from ._lore import LORE

__all__ = [
    "ILS",
    "LORE",
    "BaseExplainer",
    "BoundarySearch",
    "Counterfactuals",
    "DiCE",
    "GrowingSpheres",
    "check_explainer",
]

publish(__name__)
