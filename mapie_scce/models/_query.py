"""Every question to a user's model passes here, and its replies are read as labels."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.utils import gen_batches

from .._table._containers import copy_for_model, count_rows
from .._utils._checks import warn
from .._utils._labels import NO_LABEL, is_note, label_array
from .._utils._types import Label, Model, Table
from ._black_box import BlackBox, call, check_model_type, network_of, predict_of
from ._cache import CacheError
from ._failures import may_be_about_the_rows
from ._nested import innermost
from ._real_rows import RealRowsError
from ._remote import forget_replies, remote_in
from ._replies import ONE_LABEL, check_labels, in_order_of, outside, refuse_untidy
from ._score import Bands, ScoreModel
from ._sending import QueryBudgetExceeded
from ._torch import Network, is_module, labels_at

_LEAST_UNTRUE = 20  # labelled rows with one reply, which is never a true label
_MAX_ASKED = 20_000  # labelled rows, to find that many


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
    output = _own_predict(model, X) if is_module(model) else call(model.predict, X)
    return check_labels(output, X)


def ask_probabilities(model: Model, X: Table) -> np.ndarray:
    """Return a checked probability per row and class."""
    require_probabilities(model)
    if not has_probabilities(model) and (network := network_of(model)):
        classes = getattr(model, "classes", None)
        order = slice(None) if classes is None else np.argsort(label_array(classes))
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
    network = network_of(model)
    if network:
        output = network.run(X).cpu().double().numpy()
    elif isinstance(model, BlackBox):
        output = model._answers(X)
        output = np.where(outside(output, None), np.array(None), output)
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
    remote = remote_in(model)
    return remote is not None and remote.cache is not None


def is_outage(error: Exception, model: Model) -> bool:
    """Say whether an error comes from the line, the cache or a limit, and not the model."""
    if isinstance(error, QueryBudgetExceeded | CacheError | RealRowsError):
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


def invalid_labels(
    model: Model, replies: np.ndarray, classes: np.ndarray | None = None
) -> np.ndarray:
    """Say which replies are no label: missing, or outside the model's own classes.

    For a model that names none, `classes` are those that a classifier found at fit.
    """
    declared = declared_classes(model)
    return outside(replies, classes if declared is None else declared)


def check_first_replies(model: Model, replies: np.ndarray) -> None:
    """Refuse a model from whose replies no classes can be learned."""
    invalid = invalid_labels(model, replies)
    if invalid.all():
        first = replies.tolist()[0]
        said = first.removeprefix(NO_LABEL) if is_note(first) else f"It gave {first!r}"
        raise ValueError(
            f"The model gave no valid label for any row. {said}. Check that it works, and "
            "that classes= spells the labels as it does. If a label must be read out of "
            "each reply, say how, as in RemoteModel(model, parse=lambda r: r['label']). "
            f"{ONE_LABEL}"
        )
    if declared_classes(model) is None and not isinstance(model, ScoreModel):
        refuse_untidy(replies[~invalid])


def declared_classes(model: Model) -> np.ndarray | None:
    """Return the classes that the model, or the user's wrapper of it, names."""
    if getattr(model, "__name__", "") == "predict":
        model = getattr(model, "__self__", model)
    model = innermost(model)
    if isinstance(model, BlackBox) and not isinstance(model, ScoreModel):
        return declared_classes(model.model) if model.classes is None else model.classes_
    classes = getattr(model, "classes_", None)
    return None if classes is None else label_array(classes)


def never_true(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return the replies that many labelled rows get, and that are no row's true label.

    "error" is such a reply. `replies` are those of labelled rows, and `y` is every label.
    """
    counts = Counter(replies[pd.notna(replies)].tolist())
    suspects = _suspects(model, np.array(list(counts), dtype=object), y)
    return [reply for reply in suspects if counts[reply] >= _LEAST_UNTRUE]


def find_never_true(
    model: Model,
    classes: np.ndarray,
    ask: Callable[[np.ndarray], np.ndarray],
    y: np.ndarray,
) -> list[Label]:
    """Return those of the `classes` that are `never_true` on the labelled rows.

    `ask` gives the model's replies to the rows at some positions. It is called only if some
    class is missing from y, and until that is settled.
    """
    suspects = _suspects(model, classes, y)
    labelled = np.flatnonzero(pd.notna(y))
    if not suspects or len(labelled) < _LEAST_UNTRUE:
        return []
    replies: list[Label] = []
    for rows in gen_batches(min(len(labelled), _MAX_ASKED), 500):
        replies += ask(labelled[rows]).tolist()
        found = never_true(model, np.array(replies, dtype=object), y)
        if set(suspects) <= set(found):
            break
    if found:
        forget_replies(model, found)
        warn(
            f"The model gives {found} to {_LEAST_UNTRUE} or more labelled rows, and that "
            "is never a true label. So it counts as no answer, and such rows go to review. "
            "If it is a real class, list all of them, as in BlackBox(model, classes=[...])."
        )
    return found


def without_labels(labels: np.ndarray, unwanted: Collection[Label]) -> np.ndarray:
    """Return the other labels, in the dtype that they have by themselves."""
    kept = [label for label in labels.tolist() if label not in unwanted]
    return labels if len(kept) == len(labels) else label_array(kept)


def _suspects(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return the replies that y lacks, if y can tell: it has two classes or more."""
    truths = set(y[pd.notna(y)].tolist())
    if declared_classes(model) is not None or network_of(model) or len(truths) < 2:
        return []
    if truths.isdisjoint(replies.tolist()) and len(replies) > 1:  # y is spelt otherwise
        return []
    return [reply for reply in replies.tolist() if reply not in truths]
