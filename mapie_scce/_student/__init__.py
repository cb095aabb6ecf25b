"""The imitation of the model: probing, training, its margins and effects."""

from ._error_model import Doubts, ErrorModel
from ._estimate import estimate_distances, leads_of
from ._factors import find_factors
from ._slots import Slots
from ._student import Student
from ._view import StudentView, view_of

__all__ = [
    "Doubts",
    "ErrorModel",
    "Slots",
    "Student",
    "StudentView",
    "estimate_distances",
    "find_factors",
    "leads_of",
    "view_of",
]
