"""Steps of `fit` that our meta-estimators share: check y, split, and fit a user's model.

A model is *trained*, as `is_trained` has it, if we use it as it is and never fit it: a
function, a `BlackBox`, a `FrozenEstimator`, or an object with no `fit`. A fitted
scikit-learn estimator is not, since cloning resets it. The *owner* is the meta-estimator of
ours that holds the model. A *gap* is a missing label.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._table._containers import count_rows, take_rows
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._labels import (
    check_same_order,
    fill_gaps,
    fold_text,
    read_labels,
    typed_like,
    unknown_label,
)
from .._utils._types import Model, Table
from ..models._nested import innermost
from ..models._query import as_classifier, is_trained


def fit_model(
    estimator: Model,
    X: Table,
    y: Any,
    rows: np.ndarray,
    fit_params: Mapping[str, Any] | None = None,
) -> Any:
    """Return a clone fitted on the indices `rows`, or the model itself if it is trained."""
    model = as_classifier(estimator)
    fit_params = fit_params or {}
    if is_trained(model):
        if fit_params:
            raise ValueError(
                f"Got the fit parameters {list(fit_params)}, but the model is already "
                "trained and is never refitted. Leave them out."
            )
        return model
    # Our own selective estimators, known by their `accept` method, deal with missing labels
    # themselves. Any other model is fitted on the labelled rows only.
    if y is not None and not hasattr(innermost(model), "accept"):
        # The gaps get a placeholder, which gives y back its own dtype, such as int. The
        # model never sees a placeholder, since those rows are dropped.
        filled_labels, has_label = fill_gaps(read_labels(y))
        y = typed_like(filled_labels, y)  # a Series stays a Series
        rows = rows[has_label[rows]]
    sliced_params = {
        name: take_rows(value, rows) if _is_per_row(value, count_rows(X)) else value
        for name, value in fit_params.items()
    }
    if not hasattr(model, "get_params"):
        raise TypeError(
            f"{type(model).__name__} has fit, but is no scikit-learn estimator and cannot "
            "be cloned. Train it yourself, and pass BlackBox(model)."
        )
    if _loses_training(model):
        raise ValueError(
            f"This {type(model).__name__} is trained already, and fit would train a copy "
            "from scratch, whose predictions differ. To keep it as it is, pass "
            "sklearn.frozen.FrozenEstimator(model). To train it again, pass "
            "sklearn.base.clone(model)."
        )
    model = clone_parameter(model)
    try:
        X_train = take_rows(X, rows)
        y_train = None if y is None else take_rows(y, rows)
        model.fit(X_train, y_train, **sliced_params)
    except ValueError as error:
        if is_classifier(model) and y is not None and (lost := _lost_classes(y, rows)):
            raise ValueError(
                f"The model could not be fitted. Every row of the classes {lost} fell "
                "among those held out from it. Merge or leave out such rare classes, or "
                "split the rows yourself: fit with calibration_size=0, and then calibrate."
            ) from error
        raise
    return model


def _lost_classes(y: Any, rows: np.ndarray) -> list[Any]:
    """Return the classes of y that none of the rows at these indices has."""
    labels = np.ravel(y)
    return sorted(set(labels.tolist()) - set(labels[rows].tolist()), key=str)


def _is_per_row(value: Any, n_rows: int) -> bool:
    """Say whether a fit parameter has an entry per row, and so must be sliced."""
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    shape = tuple(getattr(value, "shape", ()))
    return len(shape) > 0 and shape[0] == n_rows


def clone_parameter(value: Any) -> Any:
    """Clone a parameter, but never strip a model of its training."""
    if type(value) in (list, tuple):
        return type(value)(clone_parameter(item) for item in value)
    is_model = callable(value) or hasattr(value, "predict")
    if is_model and is_trained(value):
        return value  # shared, since it may hold a lock or a socket that cannot be copied
    if hasattr(value, "predict") and _loses_training(value):
        # `fit_model` refuses a fitted estimator. Keep it fitted, so that it is refused
        # inside a grid search too, and not silently trained again.
        return copy.deepcopy(value)
    return _clone(value)


def _clone(value: Any) -> Any:
    """Clone any value, even an estimator that scikit-learn's `clone` refuses."""
    try:
        return clone(value, safe=False)
    except RuntimeError:  # its constructor copies a parameter, as CatBoost's does
        return type(value)(**copy.deepcopy(value.get_params(deep=False)))


def _loses_training(model: Model) -> bool:
    """Say whether `clone` would reset this fitted model, or a fitted step inside it."""
    if not (hasattr(model, "get_params") and _is_fitted(model)):
        return False
    if isinstance(model, Pipeline):
        return any(_loses_training(step) for _, step in model.steps)
    return not _is_fitted(_clone(model))


def _is_fitted(model: Model) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    except AttributeError:
        # It is no subclass of BaseEstimator. Go by the convention that fitted attributes
        # end in an underscore.
        return any(name.endswith("_") for name in vars(model))
    return True


def check_y(
    owner: BaseEstimator, X: Table, y: ArrayLike | None, *, needed: bool, gaps: bool = False
) -> Any:
    """Return the checked labels as an array, or None if there are none.

    With `needed`, a y of None is refused. With `gaps`, some labels may be missing.
    """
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
    # A known label stands in each gap of `filled`, for the checks. `known` is a mask.
    filled, known = fill_gaps(labels)
    if not gaps and not known.all():
        raise ValueError(
            f"y contains NaN or None in {np.sum(~known):,} of {len(known):,} rows, and "
            f"{type(owner).__name__} needs every true label. The known ones are rarely a "
            "fair sample. Use a random sample of rows that is old enough to have them all."
        )
    if filled.dtype.kind == "f" and np.isinf(filled).any():
        raise ValueError("y contains infinity. Give each row its true label.")
    if is_classifier(owner):
        check_classification_targets(filled)
        # A model that we fit would learn each misspelt label as a class of its own.
        if not is_trained(getattr(owner, "estimator", None)):
            _refuse_stray_spaces(filled)
    return labels


def _refuse_stray_spaces(y: np.ndarray) -> None:
    """Refuse a blank label, or one that is another label with spaces around it.

    Only warn of labels that differ in case, inner spaces or Unicode form. Single characters
    are exempt from that warning, since "a" and "A" may well be two classes.
    """
    texts = sorted(label for label in pd.unique(y).tolist() if isinstance(label, str))
    for label in texts:
        stripped = label.strip()
        is_padded_twin = label != stripped and stripped in texts
        if not stripped or is_padded_twin:
            classes = np.unique([text.strip() for text in texts if text.strip()])
            raise unknown_label(label, classes)
    words = pd.Series([label for label in texts if len(label) > 1], dtype=object)
    normalised = words.map(fold_text)  # one case, single spaces and one Unicode form
    alike = words[normalised.duplicated(keep=False)]
    if len(alike):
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
    settings = vars(owner).keys() & {"_metadata_request", "_sklearn_output_config"}
    vars(twin).update({name: copy.copy(vars(owner)[name]) for name in settings})
    return twin


def allow_nan(models: list[Model]) -> bool:
    """Say whether all the models take missing values. One without tags is assumed to."""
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
    """Return the keyword arguments for the `fit` of the owner's model.

    They are `params`, and also `groups` if the model takes those. Under scikit-learn's
    metadata routing, they are whatever the model has requested.
    """
    model = owner.estimator
    groups_param = {} if groups is None else {"groups": groups}
    if is_trained(model):
        return params
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(owner, "fit", **params, **groups_param)
        return dict(routed.estimator.fit)
    # A search takes `groups` through **params, so its signature does not show it. Its base
    # class is private in scikit-learn, and so is matched by name.
    is_search = any(cls.__name__ == "BaseSearchCV" for cls in type(model).__mro__)
    takes_groups = is_search or has_fit_parameter(model, "groups")
    return params | (groups_param if takes_groups else {})
