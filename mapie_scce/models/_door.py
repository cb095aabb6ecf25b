"""Every question to a user's model passes through here."""

from typing import Any, cast

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._table._containers import copy_for_model, count_rows
from .._utils._types import Model, Table
from ._black_box import BlackBox, check_model_type, network_of
from ._cache import CacheError
from ._failures import may_be_about_the_rows
from ._meter import QueryBudgetExceeded
from ._nested import innermost
from ._outputs import check_labels, in_order_of, predict_of
from ._remote import remote_in
from ._score import Bands, ScoreModel
from ._torch import Network, is_module, labels_at


def is_trained(model: Model) -> bool:
    """Say whether the model is used as it is, and never fitted by us."""
    return isinstance(model, BlackBox | FrozenEstimator) or not hasattr(model, "fit")


def is_detached(model: Model) -> bool:
    """Say whether `with_model(None)` has taken the model away."""
    return isinstance(model, BlackBox) and model.model is None


def as_classifier(model: Model) -> Any:
    """Return an object with `predict`."""
    check_model_type(model)
    return model if hasattr(model, "predict") else BlackBox(model)


def has_probabilities(model: Model) -> bool:
    return hasattr(model, "predict_proba") and not isinstance(innermost(model), BlackBox)


def require_probabilities(model: Model) -> None:
    if not (has_probabilities(model) or network_of(model)):
        raise ValueError(
            "SoftmaxResponse and the plug-in rules need class probabilities, and "
            f"{type(model).__name__} has no real predict_proba. For a model that "
            "gives only labels, use ConformalSelectiveClassifier or another "
            "counterfactual classifier, with its default CounterfactualDistance."
        )


def ask_labels(model: Model, X: Table) -> np.ndarray:
    """Return one checked label per row."""
    if isinstance(model, BlackBox):
        return check_labels(model.predict(X), X)
    output = (
        _own_predict(model, X) if is_module(model) else model.predict(copy_for_model(X))
    )
    return check_labels(output, X)


def ask_probabilities(model: Model, X: Table) -> np.ndarray:
    """Return a checked probability per row and class."""
    require_probabilities(model)
    if not has_probabilities(model) and (network := network_of(model)):
        classes = getattr(model, "classes", None)
        order = slice(None) if classes is None else np.argsort(classes)
        return network.probabilities(X)[:, order]
    answer = in_order_of(model.predict_proba(copy_for_model(X)), X)
    probabilities = np.asarray(answer, dtype=float)
    is_matrix = probabilities.ndim == 2 and len(probabilities) == count_rows(X)
    if not is_matrix or np.isnan(probabilities).any():
        raise ValueError(
            "predict_proba must return one row of numbers per input row, without NaN; "
            f"got the shape {probabilities.shape} for {count_rows(X)} rows."
        )
    return probabilities


def ask_unchecked(model: Model, method: str, X: Table) -> Any:
    """Return what one of the model's own methods gives, as it gives it."""
    return getattr(model, method)(copy_for_model(X))


def ask_values(model: Model, X: Table) -> np.ndarray:
    """Return a regressor's number for each row."""
    if network := network_of(model):
        output = network.run(X).cpu().double().numpy()
    elif isinstance(model, BlackBox):
        output = model._answers(X)
    else:
        output = in_order_of(predict_of(model)(copy_for_model(X)), X)
    values = np.asarray(output, dtype=float)
    if values.size != count_rows(X):
        raise ValueError(
            f"The model returned {values.size} values for {count_rows(X)} rows. "
            "SelectiveRegressor needs one number per row."
        )
    return values.ravel()


def ask_bands(model: Model, X: Table) -> Bands:
    """Return where a `ScoreModel` puts each row."""
    require_bands(model)
    return model._bands(X)


def require_bands(model: Model) -> None:
    if is_detached(model):
        model.predict(None)  # says how to attach one
    if not isinstance(model, ScoreModel):
        raise TypeError(
            f"ScoreMargin reads a score, and got a {type(model).__name__}. Wrap the model "
            "as ScoreModel(model, cutoffs), or use EstimatedDistance if it gives only "
            "labels."
        )


def is_metered(model: Model) -> bool:
    """Say whether the model counts its queries, and so must stay in this process."""
    return remote_in(model) is not None


def is_cached(model: Model) -> bool:
    return (remote := remote_in(model)) is not None and remote.cache is not None


def is_outage(error: Exception, model: Model) -> bool:
    """Say whether an error comes from the line, the budget or the cache, not the rows."""
    if isinstance(error, QueryBudgetExceeded | CacheError):
        return True
    remote = remote_in(model)
    return not may_be_about_the_rows(error, remote.retry_on if remote else OSError)


def takes_tensors(model: Model) -> bool:
    return isinstance(model, BlackBox) and network_of(model) is not None


def ask_on_device(model: BlackBox, rows: Any) -> tuple[np.ndarray, Any]:
    """Return the distinct labels of a tensor's rows, and each row's place among them."""
    network = cast(Network, network_of(model))
    positions, index = network.positions(rows).unique(return_inverse=True)
    return labels_at(positions, model.classes), index.to(rows.device)


def _own_predict(module: Model, X: Table) -> Any:
    """A module's own `predict` may take the table, or a tensor."""
    try:
        output = module.predict(copy_for_model(X))
    except (AttributeError, RuntimeError, TypeError):
        return labels_at(Network(module).positions(X, module.predict), None)
    return output.detach().cpu().numpy() if hasattr(output, "detach") else output
