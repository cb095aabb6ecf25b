"""What all our estimators share: safe fitting, seeds and the saved format."""

import copy
import functools
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

FORMAT_VERSION = 1

Method = TypeVar("Method", bound=Callable[..., Any])


class Versioned:
    """Stamps the saved state, so that a file from a later release is refused."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, and "
                f"this release reads up to {FORMAT_VERSION}. Upgrade mapie-scce."
            )
        self.__dict__.update(state)


class Estimator(Versioned, BaseEstimator):
    """A scikit-learn estimator with a versioned state."""


def atomic(method: Method) -> Method:
    """Run a method on a draft of the object, and adopt the draft only on success."""

    @functools.wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        draft = copy.copy(self)
        method(draft, *args, **kwargs)
        self.__dict__ = draft.__dict__
        return self

    return cast(Method, run)


def forget(estimator: Any, *names: str) -> None:
    """Drop what an earlier fit left, and this one may not set."""
    for name in names:
        vars(estimator).pop(name, None)


def draw_seed(random_state: Any) -> int:
    generator = check_random_state(random_state)
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(generator.randint(np.iinfo(np.int32).max))


def seed_unseeded(estimator: Any, seed: int) -> Any:
    """Set every `random_state` that is None, at any depth, and return the estimator."""
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    if not any(type(value) is type(o) and value == o for o in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_share(value: Any, name: str, *, one_allowed: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < 1 or (one_allowed and value == 1))):
        raise ValueError(
            f"{name} must be a number in (0, 1{']' if one_allowed else ')'}; got "
            f"{value!r}. Write a percentage as a share, such as 0.85 for 85%."
        )
