"""Every question to a user's model passes here, and its replies are read as labels.

A *reply* is what the model gives for one row. It may be no label: it may be missing, or be
a *note*, our sentence that stands in for a reply that was refused or unreadable. A
*network* is our wrapper of a torch module; `network_of` returns None for any other model.
Models get a copy of the rows, since they may alter their input.
"""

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

# A reply that is never a true label counts as a failure if this many labelled rows get it.
_LEAST_ROWS_FOR_NEVER_TRUE = 20
_MAX_ROWS_ASKED = 20_000  # labelled rows that are sent in search of such replies
_ROWS_PER_BATCH = 500  # in that search, which may stop after any batch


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
    """Say whether the model has a `predict_proba` that gives real probabilities.

    That of a `BlackBox` only marks the label, so it does not count, even in a Pipeline.
    """
    return hasattr(model, "predict_proba") and not isinstance(innermost(model), BlackBox)


def require_probabilities(model: Model) -> None:
    """Refuse a model that has no real probabilities, and is no torch module either."""
    if not (has_probabilities(model) or network_of(model)):
        raise ValueError(
            "SoftmaxResponse and the plug-in rules need class probabilities, and "
            f"{type(model).__name__} has no real predict_proba. For a model that "
            "gives only labels, use ConformalSelectiveClassifier or another "
            "counterfactual classifier, with its default CounterfactualDistance."
        )


def ask_labels(model: Model, X: Table) -> np.ndarray:
    """Return the model's label for each row, or None or a note where it gave none."""
    if isinstance(model, BlackBox):
        return check_labels(model.predict(X), X)
    is_torch = is_module(model)
    output = _own_predict(model, X) if is_torch else call(model.predict, X)
    return check_labels(output, X)


def ask_probabilities(model: Model, X: Table) -> np.ndarray:
    """Return the model's probabilities, with shape (n_rows, n_classes) and no NaN."""
    require_probabilities(model)
    if not has_probabilities(model) and (network := network_of(model)):
        # A `BlackBox` lists its `classes` in the order of the module's outputs. Callers
        # expect the columns in the sorted order of `classes_`.
        classes = getattr(model, "classes", None)
        order = slice(None) if classes is None else np.argsort(label_array(classes))
        return network.probabilities(X)[:, order]
    output = model.predict_proba(copy_for_model(X))
    output = in_order_of(output, X)  # a pandas output may have its rows reordered
    probabilities = np.asarray(output, dtype=float)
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
    """Return a regressor's prediction for each row, as floats of shape (n_rows,).

    A row for which a `BlackBox` has a missing reply, or a note, gets NaN.
    """
    network = network_of(model)
    if network:
        output = network.run(X).cpu().double().numpy()
    elif isinstance(model, BlackBox):
        replies = model._answers(X)  # `predict` would refuse numbers that are no labels
        is_missing_or_note = outside(replies, classes=None)
        # None becomes NaN in the cast to float below, where a note's text would raise.
        output = np.where(is_missing_or_note, np.array(None), replies)
    else:
        predict = predict_of(model)
        output = predict(copy_for_model(X))
        output = in_order_of(output, X)  # a pandas output may have its rows reordered
    values = np.asarray(output, dtype=float)
    if values.size != count_rows(X):
        raise ValueError(
            f"The model returned {values.size} values for {count_rows(X)} rows. "
            "SelectiveRegressor needs one number per row."
        )
    return values.ravel()


def ask_bands(model: Model, X: Table) -> Bands:
    """Return each row's band under a `ScoreModel`, and its distance to the cutoffs."""
    require_bands(model)
    return model._bands(X)


def require_bands(model: Model) -> None:
    """Refuse a model that is no `ScoreModel`, and so has no bands of scores."""
    if is_detached(model):
        model.predict(None)  # raises the error that says how to attach a model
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
    """Say whether the model is, or wraps, a `RemoteModel` that has a cache."""
    remote = remote_in(model)
    return remote is not None and remote.cache is not None


def is_outage(error: Exception, model: Model) -> bool:
    """Say whether an error is no fault of the rows that were sent.

    It then comes from the connection, the vendor's account, the cache, or a limit that the
    user set.
    """
    if isinstance(error, QueryBudgetExceeded | CacheError | RealRowsError):
        return True
    remote = remote_in(model)
    retry_on = remote.retry_on if remote else OSError  # the default of `RemoteModel`
    return not may_be_about_the_rows(error, retry_on)


def takes_tensors(model: Model) -> bool:
    """Say whether the model is a `BlackBox` whose torch module we may run directly."""
    return isinstance(model, BlackBox) and network_of(model) is not None


def ask_on_device(model: BlackBox, rows: Any) -> tuple[np.ndarray, Any]:
    """Ask a torch model about a tensor of rows, and return `(labels, index)`.

    `labels` is a numpy array of the distinct predictions, and row `i` has
    `labels[index[i]]`. `index` is a tensor on the device of `rows`, so that nothing per row
    is copied to the host.
    """
    network = cast(Network, network_of(model))
    class_of_row = network.positions(rows)  # as a position among the module's classes
    distinct_classes, index = class_of_row.unique(return_inverse=True)
    labels = labels_at(distinct_classes, model.classes)
    return labels, index.to(rows.device)


def _own_predict(module: Model, X: Table) -> Any:
    """Return the output of a torch module's own `predict` method.

    That method may take a table or a tensor, and nothing says which. So the table is tried
    first, and a tensor if that fails.
    """
    try:
        output = module.predict(copy_for_model(X))
    except (AttributeError, RuntimeError, TypeError):
        # `Network` makes the tensor, and turns the output into each row's class number.
        class_numbers = Network(module).positions(X, method=module.predict)
        return labels_at(class_numbers, classes=None)  # the same numbers, in numpy
    return output.detach().cpu().numpy() if hasattr(output, "detach") else output


def invalid_labels(
    model: Model, replies: np.ndarray, classes: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the replies that are no label: missing, a note, or of no class.

    The classes that the model declares come first. For a model that declares none, pass as
    `classes` those that were found at fit, if any.
    """
    declared = declared_classes(model)
    valid_classes = classes if declared is None else declared
    return outside(replies, valid_classes)


def check_first_replies(model: Model, replies: np.ndarray) -> None:
    """Refuse a model from whose replies no classes can be learned."""
    invalid = invalid_labels(model, replies)
    if invalid.all():
        first = replies.tolist()[0]
        # Without its prefix `NO_LABEL`, a note is a sentence on what went wrong.
        said = first.removeprefix(NO_LABEL) if is_note(first) else f"It gave {first!r}"
        raise ValueError(
            f"The model gave no valid label for any row. {said}. Check that it works, and "
            "that classes= spells the labels as it does. If a label must be read out of "
            "each reply, say how, as in RemoteModel(model, parse=lambda r: r['label']). "
            f"{ONE_LABEL}"
        )
    if declared_classes(model) is None and not isinstance(model, ScoreModel):
        # Each distinct reply will become a class, so refuse free text and respellings.
        refuse_untidy(replies[~invalid])


def declared_classes(model: Model) -> np.ndarray | None:
    """Return the classes that the model or the user's wrapper of it names, or None."""
    # For a bound `predict` method, look at the object that it belongs to.
    if getattr(model, "__name__", "") == "predict":
        model = getattr(model, "__self__", model)
    model = innermost(model)  # inside any Pipeline, search or FrozenEstimator
    # A `ScoreModel` is left out here: its classes are its bands, never its inner model's.
    if isinstance(model, BlackBox) and not isinstance(model, ScoreModel):
        return declared_classes(model.model) if model.classes is None else model.classes_
    classes = getattr(model, "classes_", None)
    return None if classes is None else label_array(classes)


def never_true(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return the replies that many labelled rows get, and that are no row's true label.

    Such a reply, as "error", is probably a failure and no class. `replies` are those of the
    labelled rows, and `y` holds all true labels, with None or NaN where unknown.
    """
    counts = Counter(replies[pd.notna(replies)].tolist())
    distinct_replies = np.array(list(counts), dtype=object)
    suspects = _replies_not_in_y(model, distinct_replies, y)
    return [reply for reply in suspects if counts[reply] >= _LEAST_ROWS_FOR_NEVER_TRUE]


def find_never_true(
    model: Model,
    classes: np.ndarray,
    ask: Callable[[np.ndarray], np.ndarray],
    y: np.ndarray,
) -> list[Label]:
    """Return the replies, such as "error", that are probably failures and no classes.

    `classes` are the distinct replies so far, and those that never occur in y are suspects.
    A suspect is confirmed once many labelled rows get it. So the model is asked about
    labelled rows, in batches, until all suspects are confirmed or the rows run out. `ask`
    takes positions of rows and returns their replies.

    The confirmed replies are removed from the model's cache, and the user is warned.
    """
    suspects = _replies_not_in_y(model, classes, y)
    labelled_rows = np.flatnonzero(pd.notna(y))
    if not suspects or len(labelled_rows) < _LEAST_ROWS_FOR_NEVER_TRUE:
        return []
    replies: list[Label] = []
    n_rows_to_ask = min(len(labelled_rows), _MAX_ROWS_ASKED)
    for batch in gen_batches(n_rows_to_ask, _ROWS_PER_BATCH):
        replies += ask(labelled_rows[batch]).tolist()
        confirmed = never_true(model, np.array(replies, dtype=object), y)
        if set(suspects) <= set(confirmed):
            break
    if confirmed:
        forget_replies(model, confirmed)
        warn(
            f"The model gives {confirmed} to {_LEAST_ROWS_FOR_NEVER_TRUE} or more labelled "
            "rows, and that is never a true label. So it counts as no answer, and such "
            "rows go to review. If it is a real class, list all of them, as in "
            "BlackBox(model, classes=[...])."
        )
    return confirmed


def without_labels(labels: np.ndarray, unwanted: Collection[Label]) -> np.ndarray:
    """Return the labels that are not `unwanted`, with their dtype inferred again.

    So [0, 1, "error"] without "error" is an array of integers.
    """
    kept = [label for label in labels.tolist() if label not in unwanted]
    return labels if len(kept) == len(labels) else label_array(kept)


def _replies_not_in_y(model: Model, replies: np.ndarray, y: np.ndarray) -> list[Label]:
    """Return those of the distinct `replies` that are no true label in y.

    The list is empty where that would prove nothing: if the model's classes are known, if y
    has fewer than two classes, or if y spells all of its labels in another way.
    """
    true_labels = set(y[pd.notna(y)].tolist())
    # The classes of a torch module are known too: they are its outputs.
    has_known_classes = declared_classes(model) is not None or network_of(model)
    if has_known_classes or len(true_labels) < 2:
        return []
    # Several replies, of which none is in y, suggest that y names the classes otherwise.
    if true_labels.isdisjoint(replies.tolist()) and len(replies) > 1:
        return []
    return [reply for reply in replies.tolist() if reply not in true_labels]
