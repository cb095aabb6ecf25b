"""DiCE, through the dice-ml package."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from .._utils._checks import check_option
from .._utils._types import ColumnNames, ColumnWords, Linked, Seed, Table
from ._adapter import DECIMALS, Adapter, Shim

_OPTIONS: dict[str, dict[str, Any]] = {
    "kdtree": {"sparsity_weight": 0},  # or it ranks by columns changed, not by distance
    "random": {},
    "genetic": {},
}


class DiCE(Adapter):
    """Diverse counterfactual explanations, from dice-ml. Needs the `dice` extra.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    method : {"kdtree", "random", "genetic"}, default="kdtree"
        "kdtree" returns the nearest reference rows of another label, "random" samples
        changes to a few columns, and "genetic" evolves the rows of "kdtree".
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=10000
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
    LORE : Another package's generator.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import DiCE
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = DiCE(1, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> search.generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    _package = "dice_ml"
    _extra = "dice"

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        method: str = "kdtree",
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int = 10_000,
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
        self.method = method
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_params(self) -> None:
        check_option(self.method, "method", _OPTIONS)
        super()._check_params()

    def _run(self, shim: Shim, seed: int) -> Any:
        """Return DiCE's counterfactuals for the first row of `shim.data`.

        The other rows of `shim.data` are reference rows. `shim` also stands in for the
        model: it predicts 1 for a counterfactual, and else 0. `seed` is not needed, since
        the caller has seeded the global generators that DiCE draws from.
        """
        import dice_ml

        data = dice_ml.Data(
            dataframe=shim.data.assign(outcome=shim.predict(shim.data)),
            continuous_features=shim.numeric,
            # By default DiCE rounds to the decimals of a column's commonest value, which
            # can give a counterfactual its old label back.
            continuous_features_precision=dict.fromkeys(shim.numeric, DECIMALS),
            outcome_name="outcome",
        )
        model = dice_ml.Model(model=shim, backend="sklearn")
        generator = dice_ml.Dice(data, model, method=self.method)
        result = generator.generate_counterfactuals(
            shim.data.iloc[:1],
            total_CFs=self.n_counterfactuals,
            desired_class=1,
            # Turn off DiCE's last pass, which undoes changes. It is slow, and can leave
            # rows that are no longer counterfactuals.
            posthoc_sparsity_param=0,
            **_OPTIONS[self.method],
        )
        return result.cf_examples_list[0].final_cfs_df
