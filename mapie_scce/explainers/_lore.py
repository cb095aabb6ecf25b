"""LORE, through the lore-sa package."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._utils._checks import check_option
from .._utils._types import ColumnNames, ColumnWords, Linked, Seed, Table
from ._adapter import Adapter, Shim


class LORE(Adapter):
    """Local rule-based explanations, from lore-sa. Needs the `lore` extra.

    The counterfactuals are the closest rows of another label in LORE's neighbourhood.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    neighborhood : {"genetic", "random"}, default="genetic"
        How the neighbourhood is made.
    n_neighbors : int, default=100
        Its size. lore-sa's own default is 1000.
    n_generations : int, default=5
        The generations of the genetic search. lore-sa's own default is 30.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=25000
        When they are spent, the closest counterfactuals met so far are returned.
    n_jobs : int, default=None
        The number of worker processes that share the rows.
    verbose : int, default=0
        Show a progress bar.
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

    See Also
    --------
    DiCE : Another package's generator.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import LORE
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = LORE(1, neighborhood="random", random_state=0)
    >>> search.fit(lambda X: X[:, 0] > 0, X).generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    _package = "lore_sa.lore"
    _extra = "lore"
    _effort = "n_neighbors"

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        neighborhood: str = "genetic",
        n_neighbors: int = 100,
        n_generations: int = 5,
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int = 25_000,
        n_jobs: int | None = None,
        verbose: int = 0,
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
        self.neighborhood = neighborhood
        self.n_neighbors = n_neighbors
        self.n_generations = n_generations
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_params(self) -> None:
        check_option(self.neighborhood, "neighborhood", ("genetic", "random"))
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=20)
        check_scalar(self.n_generations, "n_generations", Integral, min_val=1)
        super()._check_params()

    def _run(self, shim: Shim, seed: int) -> Any:
        """Return LORE's counterfactuals for the first row of `shim.data`.

        `shim` also stands in for the model: it predicts 1 for a counterfactual, and else 0.
        """
        from lore_sa.dataset import TabularDataset
        from lore_sa.encoder_decoder import ColumnTransformerEnc
        from lore_sa.lore import Lore
        from lore_sa.neighgen import GeneticGenerator, RandomGenerator
        from lore_sa.surrogate import DecisionTreeSurrogate

        # LORE needs a column of outcomes, but reads only each column's range or values from
        # this table. So alternating 0s and 1s will do, and they cost no query.
        table = shim.data.assign(outcome=np.arange(len(shim.data)) % 2)
        dataset = TabularDataset(table, "outcome", categorial_columns=["outcome"])
        encoder = ColumnTransformerEnc(dataset.descriptor)
        if self.neighborhood == "random":
            generator = RandomGenerator(shim, dataset, encoder)
        else:
            generator = GeneticGenerator(
                shim, dataset, encoder, ngen=self.n_generations, random_seed=seed
            )
        lore = Lore(shim, dataset, encoder, generator, DecisionTreeSurrogate())
        row = shim.data.to_numpy(dtype=object)[0]
        return lore.explain(row, self.n_neighbors)["counterfactual_samples"]
