"""The imitation of the model: probing, training, its margins and effects."""

from ._error_model import Doubts, ErrorModel, Inputs, rows_to_learn_from
from ._estimate import estimate_distances, leads_of, measure_fidelity
from ._slots import Slots
from ._student import Student, favoured, find_factors
from ._view import StudentView, view_of
