"""What our estimators share: seeds, fitting that is all or nothing, and overrides."""

import copy
import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ._labels import check_same_order
from ._types import Model, Seed, Table

Method = TypeVar("Method", bound=Callable[..., Any])


def atomic(method: Method) -> Method:
    """Decorate a method such as `fit`, so that a failure leaves the object as it was.

    The method runs on a shallow copy, whose attributes the object takes over on success. So
    it must assign attributes, and not change their values in place. The decorated method
    returns the object.
    """

    @functools.wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        draft = copy.copy(self)
        method(draft, *args, **kwargs)
        self.__dict__ = draft.__dict__
        return self

    return cast(Method, run)


def overrides(instance: object, method: str) -> bool:
    """Say whether a user has replaced a method of ours, in a subclass or on the object."""
    our_function = next(
        vars(cls)[method]
        for cls in type(instance).__mro__
        if method in vars(cls) and cls.__module__.startswith("mapie_scce.")
    )
    # `__func__` is the function behind a bound method. Other callables lack it.
    return getattr(getattr(instance, method), "__func__", None) is not our_function


def draw_seed(random_state: Seed) -> int:
    """Return an integer seed: `random_state` itself, or one drawn from it."""
    generator = check_random_state(random_state)  # also refuses an invalid integer
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(generator.randint(np.iinfo(np.int32).max))


def seed_unseeded(estimator: Model, seed: int) -> Any:
    """Set every `random_state` that is None, at any depth, and return the estimator."""
    # A nested parameter has a name such as "forest__random_state".
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


class PairedScore:
    """A mixin whose `score` refuses a y that has the index of X in another order.

    scikit-learn's `score` pairs rows by position. List this class before its mixin.
    """

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy of `predict`, or for a regressor its R².

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> margins = ms.CounterfactualMarginClassifier(lambda X: X["age"] > 50)
        >>> margins.fit(X).score(X, X["age"] > 60)
        0.9
        """
        check_same_order(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]
