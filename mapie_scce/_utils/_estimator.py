"""What all our estimators share: a saved state, and fitting that is all or nothing."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from .._saving import Saved

Method = TypeVar("Method", bound=Callable[..., Any])


class Estimator(Saved, BaseEstimator):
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


def overrides(instance: object, owner: type, method: str) -> bool:
    """Say whether something has replaced the method that `owner` defines."""
    function = getattr(getattr(instance, method), "__func__", None)
    return function is not getattr(owner, method)
