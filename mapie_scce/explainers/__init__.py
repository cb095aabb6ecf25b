"""Generators of counterfactuals."""

from .._saving import publish
from ._base import BaseExplainer
from ._bisection import Bisection as Bisection
from ._boundary import BoundarySearch
from ._checks import check_explainer
from ._dice import DiCE
from ._growing_spheres import GrowingSpheres
from ._ils import ILS
from ._lore import LORE
from ._paths import plan_paths as plan_paths
from ._result import Counterfactuals, Found as Found
from ._search import Search as Search
from ._validation import (
    check_explainer_type as check_explainer_type,
    check_searchable as check_searchable,
)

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
