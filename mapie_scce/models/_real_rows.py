"""Keep made-up rows from a model that may be asked only about real ones.

A *made-up row* is one that the user did not pass, such as a variant that a search tries.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from .._utils._types import Model
from ._nested import innermost

# Set while made-up rows are on their way. A user's function, or another classifier, may
# stand between us and the model, so an argument could not reach it.
_are_made_up: ContextVar[bool] = ContextVar("are_made_up", default=False)


class RealRowsError(ValueError):
    """Something needs made-up rows, and the model has `real_rows_only`."""


def takes_real_rows_only(model: Model) -> bool:
    """Say whether the model, or one that it wraps, has `real_rows_only` set.

    It looks through bound methods, scikit-learn's wrappers, and the wrappers of this
    library.
    """
    owner = getattr(model, "__self__", model)  # the object behind a bound method
    model = innermost(owner)
    if getattr(model, "real_rows_only", False):
        return True
    if not type(model).__module__.startswith("mapie_scce"):
        return False
    # Our model wrappers call what they wrap `model`, and our classifiers `estimator`.
    inner = getattr(model, "model", getattr(model, "estimator", None))
    return inner is not None and takes_real_rows_only(inner)


def require_made_up_rows(model: Model, user: str, remedy: str) -> None:
    """Raise if the model takes only real rows, before it is asked anything.

    For the message, `user` names the feature that needs made-up rows, and `remedy` says
    what to do instead.
    """
    if takes_real_rows_only(model):
        raise RealRowsError(
            f"{user} asks the model about made-up rows, and the model has "
            f"real_rows_only=True. {remedy}"
        )


@contextlib.contextmanager
def made_up_rows(model: Model) -> Iterator[None]:
    """Mark the rows that are sent within this block as made up.

    It raises at once if `model` is seen to take only real rows. If such a model is hidden
    inside a user's function, it reads the mark when it is called, and raises then.
    """
    token = _are_made_up.set(True)
    try:
        if takes_real_rows_only(model):
            refuse_made_up_rows()
        yield
    finally:
        _are_made_up.reset(token)


def refuse_made_up_rows() -> None:
    """Raise if this is called inside a `made_up_rows` block.

    A model with `real_rows_only` calls this each time before it answers.
    """
    if _are_made_up.get():
        raise RealRowsError(
            "Made-up rows were about to reach a model with real_rows_only=True, and none "
            "was sent. Pass that model itself, and no function around it. Then fit with "
            "the default confidence, EstimatedDistance or OutcomeConfidence."
        )
