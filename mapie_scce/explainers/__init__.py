"""Generators of counterfactuals."""

from .._saving import publish
from ._base import BaseExplainer, check_explainer_type, check_searchable, constraints_of
from ._bisection import Bisection
from ._boundary import BoundarySearch
from ._checks import check_explainer
from ._dice import DiCE
from ._growing_spheres import GrowingSpheres
from ._ils import ILS
from ._lore import LORE
from ._paths import plan_paths
from ._result import Counterfactuals, Found
from ._search import Search, latent_space_of, student_of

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
