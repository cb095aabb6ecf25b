"""ILS: counterfactuals from a linear latent space that knows the model's score."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._imitation._batch import Batch
from .._table._encoded import Features
from .._utils._checks import check_option, import_extra
from .._utils._types import ColumnNames, ColumnWords, Device, Linked, Seed, Table
from ..models._query import has_probabilities
from ._base import BaseExplainer
from ._latent import LatentSpace, ask_scores


class ILS(BaseExplainer):
    """Search in an interpretable latent space. Needs the `torch` extra.

    By default ILS reads `predict_proba`, and its latent distance contains that
    probability, so it is not label-only.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    n_components : int, default=4
        The dimensions of the latent space.
    sigma : float, default=1.0
        The width of the Gaussian affinities that the map preserves.
    learning_rate : float, default=0.005
        Adam's step size.
    batch_size : int, default=128
        The rows in each training batch.
    max_epochs : int, default=50
        The most passes over the reference rows.
    patience : int, default=5
        Stop after this many epochs with no gain on held-out reference rows.
    response : {"auto", "predict_proba", "predict"}, default="auto"
        The score: the probability, or the hard label. "auto" takes the probability
        where the model has one.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=2000
        The most rows that the model is asked about, per row explained.
    device : str, default=None
        The torch device that trains and searches; by default the CPU.
    random_state : int, RandomState or None, default=None
        Read once, at fit. Later randomness comes from that seed and a row's values.
    linked : "auto", list of lists of column names, or None, default="auto"
        Groups of columns that only take, together, the values of some reference row,
        and count as one change. "auto" finds one-hot sets and columns that determine
        others, a list adds to those, and None turns it off.
    derived : dict, default=None
        `{column: function of the table}`, recomputed in this order after each change.
    direction : dict, default=None
        `{column: "up" or "down"}`: the only way in which a column may move.
    valid : callable, default=None
        From a table to booleans. The model gets no made-up row that fails it.

    Attributes
    ----------
    components_ : ndarray of shape (n_features + n_scores, n_components)
        The map. Its last rows belong to the scores: one for two classes, else one each.
    response_ : str
        The method that gives the score.

    See Also
    --------
    BoundarySearch : The default, which needs only labels.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import ILS
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = ILS(1, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> search.generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        n_components: int = 4,
        sigma: float = 1.0,
        learning_rate: float = 0.005,
        batch_size: int = 128,
        max_epochs: int = 50,
        patience: int = 5,
        response: str = "auto",
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int = 2_000,
        device: Device = None,
        random_state: Seed = None,
        linked: Linked = "auto",
        derived: Mapping[Hashable, Callable[[Table], ArrayLike]] | None = None,
        direction: ColumnWords = None,
        valid: Callable[[Table], ArrayLike] | None = None,
    ) -> None:
        super().__init__(
            n_counterfactuals,
            immutable=immutable,
            bounds=bounds,
            max_queries=max_queries,
            random_state=random_state,
            linked=linked,
            derived=derived,
            direction=direction,
            valid=valid,
        )
        self.n_components = n_components
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.response = response
        self.device = device

    def _check_params(self) -> None:
        for name in ("n_components", "batch_size", "max_epochs", "patience"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("sigma", "learning_rate"):
            check_scalar(
                getattr(self, name), name, Real, min_val=0, include_boundaries="neither"
            )
        check_option(self.response, "response", ("auto", "predict_proba", "predict"))
        import_extra("torch", "torch")  # if it is missing, this says what to install

    def _prepare(self, batch: Batch) -> None:
        """Learn the linear map from a row's features and scores to the latent space.

        The features are numbers scaled to [0, 1] and one-hot categories. The scores are the
        model's probabilities, or its one-hot labels.
        """
        from ._ils_torch import Training, learn_map

        reference = self.reference_
        gives_probabilities = has_probabilities(reference.model)
        if self.response == "predict_proba" and not gives_probabilities:
            raise ValueError(
                "response='predict_proba', but the model has no real probabilities. "
                "Pass response='predict'."
            )
        use_labels = self.response == "predict" or not gives_probabilities
        self.response_ = "predict" if use_labels else "predict_proba"
        self._features = Features(reference.codes, reference.domain.categorical)
        model_classes = getattr(reference.model, "classes_", reference.classes)
        # With two classes, one score determines the other. Otherwise there is a score for
        # each class that the reference rows got, which may be fewer than the model knows.
        n_scores = 1 if len(model_classes) <= 2 else len(reference.classes)
        # `reference.codes` are the reference rows, as one float per cell. Codes leave out
        # sensitive ("protected") columns, which the model still needs. So `source` names,
        # for each row of codes, the real row from which to copy those columns.
        source = batch.probe_source(np.arange(len(reference.codes)))
        scores = ask_scores(
            batch,
            reference.codes,
            source=source,
            reads_labels=use_labels,
            n_scores=n_scores,
        )
        inputs = np.column_stack([self._features.encode(reference.codes), scores])
        settings = Training(*(getattr(self, name) for name in Training._fields))
        self.components_ = learn_map(inputs, self._features, settings, reference.seed)
        coordinates = inputs @ self.components_
        # Gower's distance divides by these ranges, so none may be 0.
        self.latent_ranges_ = np.maximum(np.ptp(coordinates, axis=0), 1e-12)

    @property
    def _chunk_rows(self) -> int:
        """How many rows to search at once, so that their paths hold about 2**21 numbers.

        A path moves a row by changing one subset of its columns, and holds about a number
        per row of `components_`. A row tries up to 100 single columns at first, and then up
        to 25 larger subsets at a time.
        """
        n_subsets = min(max(self._n_columns, 25), 100)
        numbers_per_row = n_subsets * len(self.components_)
        return int(np.clip(2**21 // numbers_per_row, 1, 1024))

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return candidate counterfactuals, and for each its row's position in the batch.

        The candidates are (n_candidates, n_columns), with one float per cell.
        """
        import_extra("torch", "torch")  # a saved explainer may be loaded without it
        from ._ils_torch import SubsetSearch

        search = SubsetSearch(
            self._latent_space,
            batch,
            count=self.n_counterfactuals,
            budget=self.max_queries,
            device=self.device,
        )
        return search.run(batch.open_rows)  # the rows without the target label yet

    @property
    def _latent_space(self) -> LatentSpace:  # type: ignore[override]
        reads_labels = self.response_ == "predict"
        return LatentSpace(
            self._features, reads_labels, self.components_, self.latent_ranges_
        )
