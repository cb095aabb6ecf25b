"""Any trained model as a frozen scikit-learn classifier."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_scalar, gen_batches
from sklearn.utils.metaestimators import available_if

from .._saving._saved import Saved
from .._table._containers import copy_for_model, count_rows, take_rows
from .._utils._checks import add_note, check_option
from .._utils._estimator import overrides
from .._utils._labels import join_labels, label_array, sorted_labels
from .._utils._types import Device, Model, Table
from ._real_rows import refuse_made_up_rows
from ._replies import check_labels, read_replies
from ._torch import FoundOutput, Network, is_module, labels_at


def predict_of(model: Model) -> Callable[[Table], Any]:
    """Return a model's `predict`, or the model itself if it is a function."""
    return model.predict if hasattr(model, "predict") else model


def call(predict: Callable[[Table], Any], X: Table) -> Any:
    """Return `predict` of a copy of X. If it raises, add a note on what it was given.

    The model may get other subsets of rows than its author tried, and the note says so.
    """
    try:
        return predict(copy_for_model(X))
    except Exception as error:
        index_hint = ", whose index need not start at 0" if hasattr(X, "iloc") else ""
        add_note(
            error,
            f"mapie_scce gave the model a {type(X).__name__} of length {count_rows(X):,}"
            f"{index_hint}. It sends parts of your rows, of any number and in any order.",
        )
        raise


class BlackBox(ClassifierMixin, Saved, BaseEstimator):
    """A trained model that gives only labels, as a frozen scikit-learn classifier.

    The model is never fitted, altered or copied.

    Parameters
    ----------
    model : callable, object with `predict`, or torch module
        A module gets a tensor. It returns one score per class, or a single one.
    classes : array-like, default=None
        The labels that the model can give; for a module, in the order of its outputs.
        With them the object has the `predict_proba` that MAPIE insists on. Its values only
        mark the label, and nothing in this library reads them as probabilities.
    device : str, default=None
        Where a module's inputs are sent. By default, where its parameters are.
    batch_size : int, default=None
        The most rows in one call. By default there is no limit, or 32,768 for a module.
    output : {"logit", "probability"}, default=None
        What a module's single output is. By default it is a logit if it can leave [0, 1],
        and a probability if the last layer is `Sigmoid`. Otherwise you must say.
    real_rows_only : bool, default=False
        Never show the model a row that you did not pass. The default confidence is then
        `EstimatedDistance`, or `TextDistance`. A reason gives estimated factors, and no
        change. Whatever needs made-up rows raises an error instead.

    See Also
    --------
    RemoteModel : For a model that is slow, billed or unreliable.
    ScoreModel : For a model that gives a score or a grade.

    Notes
    -----
    A label may be text, a number or a boolean. A member of an `Enum` stands for its value:
    in replies, in `classes`, in `y` and in a ledger.

    A reply is no label if it is missing, a list, a dict, or outside `classes`. Without
    `classes`, it is also no label if `fit` never saw it, or if the model gave it to 20
    reference rows with an outcome, and it is no row's outcome. Such a row goes to review
    with the cause "invalid_label", even beyond a `capacity`. In polars decisions, its
    prediction is null. Without `classes`, `fit` refuses replies that are respellings of
    each other, or look like free text.

    With `real_rows_only`, a table that has identifiers or free text beside other columns
    leaves no rows for `check_model`, since such values are never saved. `fit` warns of
    that.

    Examples
    --------
    >>> from mapie_scce import BlackBox
    >>> import numpy as np
    >>> box = BlackBox(lambda X: np.where(X[:, 0] > 0, "yes", "no"))
    >>> box.predict(np.array([[1.0], [-1.0]])).tolist()
    ['yes', 'no']
    """

    batch_size: int | None = None  # not every subclass offers these three
    output: str | None = None
    real_rows_only = False
    _found_output: FoundOutput | None = None
    _least_share = 0.5  # in `predict_proba`, another class's weight; the label's is 1

    def __init__(
        self,
        model: Model,
        *,
        classes: ArrayLike | None = None,
        device: Device = None,
        batch_size: int | None = None,
        output: str | None = None,
        real_rows_only: bool = False,
    ) -> None:
        self.model = model
        self.classes = classes
        self.device = device
        self.batch_size = batch_size
        self.output = output
        self.real_rows_only = real_rows_only

    def fit(self, X: Table = None, y: ArrayLike | None = None) -> "BlackBox":
        """Do nothing: the model is already trained.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> box = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
        >>> box.fit() is box
        True
        """
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The sorted `classes`, or else those of the model."""
        if self.classes is not None:
            return sorted_labels(label_array(self.classes))
        if hasattr(self.model, "classes_"):
            return sorted_labels(label_array(self.model.classes_))
        raise AttributeError("The labels are not known. Pass classes= to BlackBox.")

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label for each row.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> box = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
        >>> box.predict(np.array([[-1.0], [1.0]])).tolist()
        [0, 1]
        """
        return check_labels(self._answers(X), X)

    def _answers(self, X: Table) -> np.ndarray:
        """Return the model's answer for each row, which need not be a label."""
        self._check_params()
        network = network_of(self)  # None, unless the model is a torch module
        if network:
            class_indices = network.positions(X)
            return labels_at(class_indices, self.classes)
        if self.batch_size is None:
            return self._call(X)
        batches = gen_batches(count_rows(X), self.batch_size)
        return join_labels([self._call(take_rows(X, rows)) for rows in batches])

    def _call(self, X: Table) -> np.ndarray:
        """Call the model once, and return one reply per row of X."""
        output = call(predict_of(self.model), X)
        return read_replies(output, X)

    def _network(self) -> Network:
        """Return the torch module, wrapped with this object's parameters.

        Whether its single output is a logit or a probability is found once, and kept in
        `_found_output` for as long as the module is the same.
        """
        if self._found_output is None or self._found_output.module is not self.model:
            self._found_output = FoundOutput(self.model)
        return Network(
            self.model, self.device, self.batch_size, self.output, self._found_output
        )

    def _check_params(self) -> None:
        if self.model is None:
            raise NotFittedError(
                "No model is attached. Attach the one that this object was fitted to: "
                "estimator = estimator.with_model(model)."
            )
        check_scalar(self.real_rows_only, "real_rows_only", (bool, np.bool_))
        if self.real_rows_only:
            refuse_made_up_rows()  # raises only while made-up rows are being sent
        check_model_type(self.model)
        check_option(self.output, "output", (None, "logit", "probability"))
        if self.batch_size is not None:
            check_scalar(self.batch_size, "batch_size", Integral, min_val=1)

    @available_if(lambda self: self.classes is not None)
    def predict_proba(self, X: Table) -> np.ndarray:
        """Give the label about twice the share of any other class. This is for MAPIE.

        These are no probabilities. One-hot values would claim certainty, and MAPIE's APS
        would then miss its level. No two shares are equal, since APS must rank them.
        A row whose reply is none of the `classes` gets an equal share for each.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> box = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
        >>> box.predict_proba(np.array([[1.0]])).round(2).tolist()
        [[0.33, 0.67]]
        """
        classes = self.classes_.astype(object)
        predictions = self.predict(X).astype(object)
        is_predicted = predictions[:, None] == classes  # (n_rows, n_classes)
        # The predicted class weighs 1, and each other class about `_least_share`. Those
        # weights rise by 10% from the first class to the last, only to break their ties.
        other_weights = self._least_share * np.linspace(1, 1.1, len(classes))
        weights = np.where(is_predicted, 1, other_weights)
        has_no_label = ~is_predicted.any(axis=1)
        weights[has_no_label] = 1
        return weights / weights.sum(axis=1, keepdims=True)

    def __sklearn_clone__(self) -> "BlackBox":
        # The default would clone the model too, and so lose its training.
        return type(self)(**self.get_params(deep=False))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def network_of(model: Model) -> Network | None:
    """Return a `Network` to run the torch module that the model is or holds, or else None.

    A `BlackBox` whose `_answers` is overridden gives None, since running its module
    directly would skip that method.
    """
    if is_module(model):
        return Network(model)
    is_plain_box = isinstance(model, BlackBox) and not overrides(model, "_answers")
    if is_plain_box and is_module(model.model):
        return model._network()
    return None


def check_model_type(model: Model) -> None:
    """Refuse what cannot be asked for labels, and say what to pass."""
    if isinstance(model, type):
        raise TypeError(f"Pass an instance, {model.__name__}(), and not the class.")
    if f"{type(model).__module__}.{type(model).__name__}" == "xgboost.core.Booster":
        raise TypeError(
            "An XGBoost Booster takes a DMatrix, and gives scores. Wrap it in a function, "
            "such as lambda X: booster.inplace_predict(X) > 0.5, or use XGBClassifier."
        )
    if not callable(getattr(model, "predict", model)):
        hint = " If it was detached, attach it with with_model." if model is None else ""
        raise TypeError(
            "The model must be a classifier, a function, a torch module or an object with "
            f"predict; got {model!r}.{hint}"
        )
