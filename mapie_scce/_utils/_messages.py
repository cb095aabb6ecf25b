"""Warnings that point at the user's code, and errors for missing extras."""

import importlib
import inspect
import warnings
from types import ModuleType


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("mapie_scce."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{error.name} is not installed. It comes with mapie-scce[{extra}]: in a "
            f'clone of the project, run pip install ".[{extra}]".'
        ) from error
