"""Checks of parameters, warnings that point at the user's code, and missing extras."""

import importlib
import inspect
import warnings
from collections.abc import Collection
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    """Refuse a value that is none of the options. Types count, so 1 is not True."""
    if not any(type(value) is type(o) and value == o for o in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_share(value: Any, name: str, *, one_allowed: bool = False) -> None:
    """Refuse what is not a number between 0 and 1."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < 1 or (one_allowed and value == 1))):
        raise ValueError(
            f"{name} must be a number in (0, 1{']' if one_allowed else ')'}; got "
            f"{value!r}. Write a percentage as a share, such as 0.85 for 85%."
        )


def check_scores(
    scores: ArrayLike, name: str, *, empty_allowed: bool = False
) -> np.ndarray:
    """Return scores as a 1-D array of floats, without NaN."""
    scores = np.asarray(scores, dtype=float)
    if scores.ndim != 1 or (len(scores) == 0 and not empty_allowed):
        raise ValueError(
            f"{name} must be a 1-D array that is not empty; got the shape {scores.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError(f"{name} holds NaN. Give each row a number; 0 and inf are fine.")
    return scores


def warn(message: str) -> None:
    """Issue a UserWarning that points at the user's code, and not at this library."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("mapie_scce."):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional module, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{error.name} is not installed. It comes with mapie-scce[{extra}]: in a "
            f'clone of the project, run pip install ".[{extra}]".'
        ) from error


def add_note(error: BaseException, note: str) -> None:
    """As `error.add_note`, which Python 3.10 lacks."""
    error.__notes__ = [*getattr(error, "__notes__", ()), note]
