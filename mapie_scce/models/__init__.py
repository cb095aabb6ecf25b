"""The one door to a user's model."""

from ._black_box import BlackBox
from ._cache import without_caches as without_caches
from ._door import (
    as_classifier as as_classifier,
    ask_bands as ask_bands,
    ask_labels as ask_labels,
    ask_on_device as ask_on_device,
    ask_probabilities as ask_probabilities,
    ask_values as ask_values,
    has_probabilities as has_probabilities,
    is_cached as is_cached,
    is_detached as is_detached,
    is_metered as is_metered,
    is_outage as is_outage,
    is_trained as is_trained,
    require_bands as require_bands,
    require_probabilities as require_probabilities,
    takes_tensors as takes_tensors,
)
from ._fitting import clone_parameter as clone_parameter, fit_model as fit_model
from ._members import ask_members as ask_members, require_members as require_members
from ._memory import Memory as Memory
from ._meter import QueryBudgetExceeded
from ._nested import innermost as innermost, reach as reach
from ._remote import RemoteModel
from ._score import Bands as Bands, ScoreModel

__all__ = ["BlackBox", "QueryBudgetExceeded", "RemoteModel", "ScoreModel"]
