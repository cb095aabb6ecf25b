"""The imitation of the model: probing, training, its margins and effects."""

from ._student import Student
from ._view import StudentView, view_of

__all__ = ["Student", "StudentView", "view_of"]
