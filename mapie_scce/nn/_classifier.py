"""A network that learns its labels and its selection together, and its confidence."""

import copy
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_scalar, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._saving._saved import Saved
from .._table._containers import copy_for_model
from .._utils._checks import check_option, import_extra
from .._utils._estimator import PairedScore, atomic, draw_seed
from .._utils._labels import check_same_order, label_array
from .._utils._types import Device, Model, Seed, Table
from ..confidence._probabilities import ModelsOwnConfidence
from ..models._nested import innermost, unwrap_estimator

_WIDTH = 64  # of both hidden layers
_DROPOUT = 0.2
_WEIGHT_DECAY = 1e-3
_ROWS_AT_ONCE = 8_192


class SelectiveNetClassifier(PairedScore, ClassifierMixin, Saved, BaseEstimator):
    """A neural network that is trained to know which rows to answer.

    It takes numbers, best scaled. `predict` gives every row a label. To abstain, wrap it in
    a selective classifier with `confidence=SelectionHead()`: alone it promises no coverage.

    Parameters
    ----------
    module : torch.nn.Module, default=None
        From a float32 batch of rows to a vector of features each. A copy is trained, with a
        linear layer added. By default, two layers of 64 units with dropout.
    loss : {"selectivenet", "self_adaptive", "defer"}, default="selectivenet"
        Minimise the loss on a share `coverage` of the rows; abstain on rows that stay hard
        to learn; or hand over rows that an expert gets right more often.
    coverage : float in (0, 1], default=0.9
        The share of rows that "selectivenet" is trained to answer.
    device : str or torch.device, default=None
        Where to train, by default the CPU. The fitted network is kept on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the new weights, the dropout and the order of the rows.
    max_epochs : int, default=40
        The passes over the rows. "self_adaptive" warms up for the first fifth.
    batch_size : int, default=128
        The rows in each step.
    learning_rate : float, default=0.003
        Adam's step size.

    Attributes
    ----------
    classes_ : ndarray
        The labels.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray
        Their names, if all are strings.

    See Also
    --------
    SelectionHead : Reads its selection.
    mapie_scce.DeferringClassifier : Defers for a model that is already trained.

    Examples
    --------
    >>> from mapie_scce.nn import SelectiveNetClassifier
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(600, noise=0.2, random_state=0)
    >>> network = SelectiveNetClassifier(random_state=0).fit(X[:400], y[:400])
    >>> network.score(X[400:], y[400:]) > 0.85
    True
    """

    def __init__(
        self,
        module: Model = None,
        *,
        loss: str = "selectivenet",
        coverage: float = 0.9,
        device: Device = None,
        random_state: Seed = None,
        max_epochs: int = 40,
        batch_size: int = 128,
        learning_rate: float = 0.003,
    ) -> None:
        self.module = module
        self.loss = loss
        self.coverage = coverage
        self.device = device
        self.random_state = random_state
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate

    @atomic
    def fit(
        self, X: Table, y: ArrayLike, expert: ArrayLike | None = None
    ) -> "SelectiveNetClassifier":
        """Train the network. "defer" needs `expert`, the expert's label for every row.

        Examples
        --------
        >>> from mapie_scce.nn import SelectiveNetClassifier
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> network = SelectiveNetClassifier(max_epochs=2, random_state=0)
        >>> network.fit(X, X[:, 0] > 0).classes_.tolist()
        [False, True]
        """
        torch = import_extra("torch", "torch")
        skorch = import_extra("skorch", "torch")  # it comes with the `torch` extra
        self._check_parameters(torch)
        check_same_order(X=X, y=y, expert=expert)
        X, y = validate_data(self, X, y, dtype=np.float32, copy=True)
        check_classification_targets(y)
        self.classes_, truth = np.unique(y, return_inverse=True)
        # Beside the true class, the loss gets a second target for each row: the row's
        # index, or for "defer" whether the expert is right.
        criterion, second_target = self._criterion(np.asarray(y), expert)
        targets = np.column_stack([truth, second_target]).astype(np.int64)
        is_cuda = torch.device(self.device or "cpu").type == "cuda"
        # BatchNorm cannot take a batch of one row, so such a last batch is dropped.
        last_batch_is_one_row = bool(len(X) > 1 and len(X) % self.batch_size == 1)
        # Seed torch inside a fork, which restores the user's random state afterwards.
        # `devices=None` covers every GPU as well, and `[]` only the CPU.
        with torch.random.fork_rng(devices=None if is_cuda else []):
            seed = draw_seed(self.random_state)
            torch.default_generator.manual_seed(seed)
            if is_cuda:
                torch.cuda.manual_seed_all(seed)
            trainer = skorch.NeuralNet(
                self._make_network(torch, X, criterion.n_outputs),
                criterion,
                optimizer=torch.optim.Adam,
                optimizer__weight_decay=_WEIGHT_DECAY,
                lr=self.learning_rate,
                max_epochs=int(self.max_epochs),
                batch_size=int(self.batch_size),
                iterator_train__shuffle=True,
                iterator_train__drop_last=last_batch_is_one_row,
                train_split=None,
                callbacks="disable",
                device=self.device or "cpu",
            ).initialize()
            # skorch's own `fit` would swallow Ctrl-C, and leave a half-trained network.
            trainer.fit_loop(X, targets)
        # Predict in float64 if the module allows it. In float32, a row's last digits would
        # depend on the size of its batch.
        self._network = trainer.module_.cpu().double().eval()
        self._loss = self.loss
        try:
            self._network(torch.tensor(X[:2]).double())
        except RuntimeError:  # the module casts its input, as with x.float()
            self._network.float()
        self._network.zero_grad()  # so that the last step's gradients are not kept
        if not all(weights.isfinite().all() for weights in self._network.parameters()):
            raise ValueError(
                "Training diverged. Scale the columns, as StandardScaler does, or lower "
                "learning_rate."
            )
        return self

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return each row's class probabilities, whether or not it is selected.

        Examples
        --------
        >>> from mapie_scce.nn import SelectiveNetClassifier
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> network = SelectiveNetClassifier(max_epochs=2, random_state=0)
        >>> network.fit(X, X[:, 0] > 0).predict_proba(X).shape
        (300, 2)
        """
        logits, _ = self._outputs(X)
        return special.softmax(logits, axis=1)

    def predict(self, X: Table) -> np.ndarray:
        """Return each row's likeliest label.

        Examples
        --------
        >>> from mapie_scce.nn import SelectiveNetClassifier
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> network = SelectiveNetClassifier(max_epochs=2, random_state=0)
        >>> network.fit(X, X[:, 0] > 0).predict(X).shape
        (300,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _selection(self, X: Table) -> np.ndarray:
        """Return each row's log odds of being answered, as the loss defines them.

        The extra output of "selectivenet" is those log odds. For "self_adaptive" it is the
        logit of abstaining, which competes with all classes together. For "defer" it is the
        logit of the expert, which competes with the best class.
        """
        logits, extra = self._outputs(X)
        log_odds_by_loss = {
            "selectivenet": extra,
            "self_adaptive": special.logsumexp(logits, axis=1) - extra,
            "defer": logits.max(axis=1) - extra,
        }
        return log_odds_by_loss[self._loss]

    def _outputs(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the class logits, (n_rows, n_classes), and the extra output, (n_rows,).

        The extra output follows the logits, and is the one with which the loss has trained
        the network to select rows. Any outputs after it serve only the training.
        """
        check_is_fitted(self, "_network")
        torch = import_extra("torch", "torch")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        last_layer = self._network[1]
        dtype = last_layer.weight.dtype
        # In float32, a row's last digits would depend on the size of its batch, so such a
        # network gets one row at a time.
        block_size = _ROWS_AT_ONCE if dtype == torch.float64 else 1
        blocks = []
        with torch.no_grad():
            for rows in gen_batches(len(X), block_size):
                inputs = torch.tensor(X[rows].copy(), dtype=dtype)
                blocks.append(self._network(inputs).double().numpy())
        outputs = np.vstack(blocks)
        n_classes = len(self.classes_)
        return outputs[:, :n_classes], outputs[:, n_classes]

    def _check_parameters(self, torch: Any) -> None:
        check_option(self.loss, "loss", ("selectivenet", "self_adaptive", "defer"))
        check_scalar(
            self.coverage,
            "coverage",
            Real,
            min_val=0,
            max_val=1,
            include_boundaries="right",
        )
        check_scalar(
            self.learning_rate,
            "learning_rate",
            Real,
            min_val=0,
            include_boundaries="neither",
        )
        check_scalar(self.max_epochs, "max_epochs", Integral, min_val=1)
        check_scalar(self.batch_size, "batch_size", Integral, min_val=2)
        if self.module is not None and not isinstance(self.module, torch.nn.Module):
            raise TypeError(
                f"module must be an instance of torch.nn.Module; got {self.module!r}."
            )

    def _criterion(self, y: np.ndarray, expert: ArrayLike | None) -> tuple[Any, np.ndarray]:
        """Return the loss, and the second column of its targets, after the true class.

        For "defer" that column says whether the expert is right. Otherwise it is the row's
        index, by which "self_adaptive" follows each row, and which "selectivenet" ignores.
        """
        from ._losses import DeferLoss, SelectiveNetLoss, SelfAdaptiveLoss

        n_classes = len(self.classes_)
        indices = np.arange(len(y))
        has_expert = expert is not None
        needs_expert = self.loss == "defer"
        if has_expert != needs_expert:
            raise ValueError(
                'loss="defer" needs fit(X, y, expert=...), and no other loss takes expert.'
            )
        if self.loss == "selectivenet":
            return SelectiveNetLoss(n_classes, self.coverage), indices
        if self.loss == "self_adaptive":
            warm_up_epochs = self.max_epochs // 5
            return SelfAdaptiveLoss(n_classes, len(y), warm_up_epochs), indices
        answers = label_array(np.asarray(expert, dtype=object))
        if answers.shape != y.shape or not pd.Series(answers).isin(self.classes_).all():
            raise ValueError(
                f"expert must hold one of the labels {self.classes_.tolist()} for each of "
                f"the {len(y)} rows. DeferringClassifier learns from answers with gaps."
            )
        return DeferLoss(n_classes), answers == y

    def _make_network(self, torch: Any, X: np.ndarray, n_outputs: int) -> Any:
        """Return a float32 `Sequential` of the body and a linear layer of `n_outputs`.

        The body is a copy of `module`, or the default. Two rows of X are run through it, to
        find how many features it returns.
        """
        nn = torch.nn
        if self.module is None:
            body = nn.Sequential(
                nn.Linear(X.shape[1], _WIDTH),
                nn.ReLU(),
                nn.Dropout(_DROPOUT),
                nn.Linear(_WIDTH, _WIDTH),
                nn.ReLU(),
            )
        else:
            body = copy.deepcopy(self.module).cpu()
        body = body.float().eval()
        features = body(torch.tensor(X[:2]))
        if features.ndim != 2:
            raise ValueError(
                "module must return a vector for each row; got the shape "
                f"{tuple(features.shape)} for {len(X[:2])} rows."
            )
        return nn.Sequential(body, nn.Linear(features.shape[1], n_outputs)).float()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state, with the default network as numpy arrays of its weights.

        The skops file format cannot hold a tensor. A user's `module` is left as it is.
        """
        state = super().__getstate__()
        if self.module is None and "_network" in state:
            weights = state.pop("_network").state_dict()
            state["_weights"] = {name: values.numpy() for name, values in weights.items()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Rebuild the default network from the arrays that `__getstate__` saved."""
        super().__setstate__(state)
        weights = self.__dict__.pop("_weights", None)
        if weights:
            torch = import_extra("torch", "torch")
            # `_make_network` takes only the layers' sizes from these rows.
            rows = np.zeros((2, self.n_features_in_), np.float32)
            n_outputs = len(weights["1.bias"])  # layer 1 is the final linear one
            # New layers draw random weights, which must not advance the user's generator.
            with torch.random.fork_rng(devices=[]):
                network = self._make_network(torch, rows, n_outputs)
            self._network = network.double().eval()
            self._network.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})


class SelectionHead(ModelsOwnConfidence):
    """The selection that a `SelectiveNetClassifier` has learned, as log odds of answering.

    Above 0 the network itself would answer. A rule sets its own threshold on this score.

    See Also
    --------
    mapie_scce.SoftmaxResponse : The same network's largest probability, often as good.

    Examples
    --------
    >>> from mapie_scce.nn import SelectionHead, SelectiveNetClassifier
    >>> from sklearn.datasets import make_moons
    >>> import mapie_scce as ms
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> clf = ms.ConformalSelectiveClassifier(
    ...     SelectiveNetClassifier(coverage=0.8, random_state=0),
    ...     coverage=0.8,
    ...     confidence=SelectionHead(),
    ...     random_state=0,
    ... )
    >>> bool(0.7 < clf.fit(X[:600], y[:600]).accept(X[600:]).mean() < 0.9)
    True
    """

    def _check_model(self, model: Model) -> None:
        inner = innermost(model)  # the estimator inside any Pipeline or other wrapper
        if not isinstance(inner, SelectiveNetClassifier):
            raise TypeError(
                "SelectionHead needs a SelectiveNetClassifier, or a Pipeline that ends in "
                f"one; got a {type(inner).__name__}. For other models, use SoftmaxResponse."
            )

    def _score(self, X: Table) -> np.ndarray:
        """Return each row's log odds of being answered."""
        # For a Pipeline, this gives its last step, and X as the earlier steps transform it.
        network, X = unwrap_estimator(self.model_, copy_for_model(X), method="_selection")
        # Rounded, since the last digits can depend on the size of the batch.
        return np.round(network._selection(X), 9)
