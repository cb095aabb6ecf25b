"""Steps of `fit` that our meta-estimators share: checks of y, splits and fit parameters."""

import copy
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_consistent_length, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import has_fit_parameter

from .._table._containers import count_rows
from .._table._schema import Schema
from .._utils._checks import check_share, warn
from .._utils._labels import (
    check_same_order,
    fill_gaps,
    fold_text,
    read_labels,
    unknown_label,
)
from .._utils._types import Folds, Model, Table
from ..models._door import is_trained
from ..models._fitting import clone_parameter


def check_y(
    owner: BaseEstimator, X: Table, y: ArrayLike | None, *, needed: bool, gaps: bool = False
) -> Any:
    """Return y as an array, or None. With `gaps`, some labels may be missing."""
    if y is None:
        if needed:
            raise ValueError(
                f"{type(owner).__name__} requires y to be passed, but the target y is "
                "None. Labels can be left out only for a trained model (a function, "
                "BlackBox or FrozenEstimator) with a rule and a confidence "
                "that do not use them."
            )
        return None
    labels = read_labels(y)
    if len(labels) != count_rows(X):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {count_rows(X)} rows and "
            f"y has {len(labels)}. Pass one label per row."
        )
    check_same_order(X=X, y=y)
    if gaps and not needed and pd.isna(labels).all():
        return None
    filled, known = fill_gaps(labels)
    if not (gaps or known.all()):
        raise ValueError(
            f"y contains NaN or None in {np.sum(~known):,} of {len(known):,} rows, and "
            f"{type(owner).__name__} needs every true label. The known ones are rarely a "
            "fair sample. Use a random sample of rows that is old enough to have them all."
        )
    if filled.dtype.kind == "f" and np.isinf(filled).any():
        raise ValueError("y contains infinity. Give each row its true label.")
    if is_classifier(owner):
        check_classification_targets(filled)
        if not is_trained(getattr(owner, "estimator", None)):  # it would learn them all
            _refuse_stray_spaces(filled)
    return labels


def _refuse_stray_spaces(y: np.ndarray) -> None:
    """Refuse a blank label, or two that differ only in spaces. Warn of two in two cases."""
    texts = sorted(label for label in pd.unique(y).tolist() if isinstance(label, str))
    for label in texts:
        if not label.strip() or (label != label.strip() and label.strip() in texts):
            raise unknown_label(label, np.unique([t.strip() for t in texts if t.strip()]))
    words = pd.Series([label for label in texts if len(label) > 1], dtype=object)
    if len(alike := words[words.map(fold_text).duplicated(keep=False)]):
        warn(
            f"y holds {alike.tolist()[:6]} as different classes. If they are not, spell "
            "them alike."
        )


def note_columns(owner: BaseEstimator, schema: Schema) -> None:
    """Set `n_features_in_` and `feature_names_in_`, as scikit-learn expects."""
    owner.n_features_in_ = len(schema.names)
    vars(owner).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in schema.names):
        owner.feature_names_in_ = np.array(schema.table_names, dtype=object)


def clone_sharing_models(owner: BaseEstimator) -> BaseEstimator:
    """Clone an estimator, but not the trained models among its parameters."""
    params = owner.get_params(deep=False)
    twin = type(owner)(**{name: clone_parameter(value) for name, value in params.items()})
    # Settings that scikit-learn's own clone carries over.
    kept = vars(owner).keys() & {"_metadata_request", "_sklearn_output_config"}
    vars(twin).update({name: copy.copy(vars(owner)[name]) for name in kept})
    return twin


def allow_nan(models: list[Model]) -> bool:
    """Say whether no model's tags rule out missing values."""
    tagged = [model for model in models if hasattr(model, "__sklearn_tags__")]
    return all(get_tags(model).input_tags.allow_nan for model in tagged)


def route_to_model(owner: BaseEstimator) -> MetadataRouter:
    """Send the metadata of `fit` to the owner's model, unless that is trained."""
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    if is_trained(owner.estimator):
        return router
    to_fit = MethodMapping().add(caller="fit", callee="fit")
    return router.add(estimator=owner.estimator, method_mapping=to_fit)


def params_for_model(
    owner: BaseEstimator, params: dict[str, Any], groups: ArrayLike | None = None
) -> dict[str, Any]:
    """Return the parameters that the `fit` of the owner's model gets."""
    model, grouped = owner.estimator, {} if groups is None else {"groups": groups}
    if is_trained(model):
        return params
    if get_config()["enable_metadata_routing"]:
        return dict(process_routing(owner, "fit", **params, **grouped).estimator.fit)
    is_search = any(cls.__name__ == "BaseSearchCV" for cls in type(model).__mro__)
    return params | (grouped if is_search or has_fit_parameter(model, "groups") else {})


def split_rows(
    n_rows: int, size: Any, seed: int, least: int = 0, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to fit on, and a plain random `size` of rows to hold out.

    With `groups`, whole ones are held out, until there are that many rows.
    """
    if not isinstance(size, Integral) and size != 0:
        check_share(size, "calibration_size, unless it is a count of rows,")
        size = math.ceil(round(size * n_rows, 9))
    if not least <= size < n_rows:
        raise ValueError(
            f"calibration_size sets {size} rows aside with n_samples={n_rows}. It must be "
            f"at least {least}, and leave rows to fit on. Change it, or pass more rows."
        )
    order = np.random.default_rng([seed, n_rows]).permutation(n_rows)
    if groups is not None and size:
        check_consistent_length(order, groups)
        index, names = pd.factorize(np.ravel(groups), use_na_sentinel=False)
        if len(names) < 2:
            raise ValueError(
                "groups names a single group, and the split needs two or more."
            )
        turn = np.random.default_rng(seed).permutation(len(names))[index]
        ends = np.cumsum(np.bincount(turn))[:-1]
        order = np.argsort(turn)
        size = ends[min(np.searchsorted(ends, size), len(ends) - 1)]
    return np.sort(order[int(size) :]), np.sort(order[: int(size)])


def check_cv(cv: Folds, estimator: Model) -> None:
    """Refuse `cv` for a model that we may not refit."""
    if cv is not None and is_trained(estimator):
        raise ValueError(
            "cv refits the model on each fold, and a trained model is never refitted. "
            "Pass an unfitted model, or use calibration_size instead of cv."
        )


def split_folds(
    cv: Folds, X: Table, y: Any, groups: ArrayLike | None, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the training and the held-out rows of each fold."""
    if isinstance(cv, Integral):
        folding = (
            model_selection.StratifiedKFold
            if groups is None
            else model_selection.StratifiedGroupKFold
        )
        cv = folding(cv, shuffle=True, random_state=seed)
    if pd.isna(y).any():
        y = pd.factorize(y)[0]  # the unlabelled rows are a stratum too
    return model_selection.check_cv(cv).split(X, y, groups)


def deal_folds(
    y: np.ndarray, units: np.ndarray, seed: int, n_folds: int = 5
) -> list[np.ndarray]:
    """Return a mask per fold. A unit stays whole, and each class is dealt evenly.

    A class of one unit is in no fold, so that every fold's model knows every class.
    """
    unit = pd.factorize(units, use_na_sentinel=False)[0]
    label = pd.factorize(y)[0][np.unique(unit, return_index=True)[1]]
    order = np.lexsort([np.random.default_rng(seed).random(len(label)), label])
    fold = np.where(np.bincount(label)[label] > 1, np.argsort(order) % n_folds, -1)[unit]
    if np.all(fold < 0):
        raise ValueError(
            f"With n_samples={len(y)} labelled rows, no class has two, so the model's "
            "errors cannot be learned. Pass more."
        )
    return [fold == k for k in np.unique(fold[fold >= 0])]
