"""The one door to a user's model."""

from ._black_box import BlackBox
from ._cache import without_caches
from ._door import (
    as_classifier,
    ask_bands,
    ask_labels,
    ask_on_device,
    ask_probabilities,
    ask_unchecked,
    ask_values,
    has_probabilities,
    is_cached,
    is_detached,
    is_metered,
    is_outage,
    is_trained,
    require_bands,
    require_probabilities,
    takes_tensors,
)
from ._fitting import clone_parameter, fit_model
from ._labels import (
    declared_classes,
    find_never_true,
    invalid_labels,
    never_true,
    without_labels,
)
from ._members import ask_members, require_members
from ._meter import QueryBudgetExceeded
from ._nested import innermost, reach
from ._outputs import as_array
from ._remote import RemoteModel, forget_replies
from ._score import Bands, ScoreModel

__all__ = ["BlackBox", "QueryBudgetExceeded", "RemoteModel", "ScoreModel"]
