"""Keep made-up rows from a model that may be asked only about real ones."""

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
    """Look for `real_rows_only` through our wrappers, Pipelines and bound methods."""
    model = innermost(getattr(model, "__self__", model))
    if getattr(model, "real_rows_only", False):
        return True
    if not type(model).__module__.startswith("mapie_scce"):
        return False
    inner = getattr(model, "model", getattr(model, "estimator", None))
    return inner is not None and takes_real_rows_only(inner)


def require_made_up_rows(model: Model, user: str, remedy: str) -> None:
    """Refuse early, before the model is asked anything. `user` is what needs such rows."""
    if takes_real_rows_only(model):
        raise RealRowsError(
            f"{user} asks the model about made-up rows, and the model has "
            f"real_rows_only=True. {remedy}"
        )


@contextlib.contextmanager
def made_up_rows(model: Model) -> Iterator[None]:
    """Say that the rows which are sent within this block are made up."""
    token = _are_made_up.set(True)
    try:
        if takes_real_rows_only(model):
            refuse_made_up_rows()
        yield
    finally:
        _are_made_up.reset(token)


def refuse_made_up_rows() -> None:
    """Raise within `made_up_rows`. A model with `real_rows_only` calls this when asked."""
    if _are_made_up.get():
        raise RealRowsError(
            "Made-up rows were about to reach a model with real_rows_only=True, and none "
            "was sent. Pass that model itself, and no function around it. Then fit with "
            "the default confidence, EstimatedDistance or OutcomeConfidence."
        )
