"""The contract that every explainer must keep."""

import pickle
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._imitation._domain import Constraints
from .._utils._estimator import seed_unseeded
from ._base import BaseExplainer, Counterfactuals


def check_explainer(explainer: BaseExplainer) -> None:
    """Check an explainer on a small mixed table, with a model that gives only labels.

    Its counterfactuals must flip the model, keep dtypes, known categories and every
    constraint, depend on the row alone and stay within the query budget. It must survive
    `clone` and `pickle`.

    Parameters
    ----------
    explainer : BaseExplainer
        An unfitted instance.

    Raises
    ------
    AssertionError
        Naming the first promise that is broken.

    Examples
    --------
    >>> from mapie_scce.explainers import BoundarySearch, check_explainer
    >>> check_explainer(BoundarySearch())
    """
    table = _make_table()
    reference = table.iloc[:-4]
    X = table.iloc[-4:]
    untouched = table.copy()

    def fitted(rule: Callable[..., Any], **constraints: Any) -> Any:
        """Return a clone with these constraints, fitted to a model that applies `rule`."""
        fresh = seed_unseeded(clone(explainer), seed=0)
        # Set every constraint, with None for those not given. `set_params` would not do,
        # since a subclass's constructor need not list them.
        vars(fresh).update(Constraints(**constraints)._asdict())
        return fresh.fit(_Model(rule, table.dtypes), reference)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*found no counterfactual")
        unconstrained = fitted(_approve)
        found = unconstrained.generate(X)
        _check_valid(found, X, reference)
        _require(len(found) > 0, "it found no counterfactual for an easy model")
        counts = np.bincount(found.source)
        _require(
            counts.max() <= unconstrained.n_counterfactuals, "it exceeded n_counterfactuals"
        )
        twin = fitted(_approve)
        _check_repeatable(unconstrained, twin, found, X)

        locked = fitted(_approve, immutable=["rate", "region"], bounds={"age": (25, 60)})
        found = locked.generate(X)
        _check_valid(found, X, reference)
        origin = X.iloc[found.source].reset_index(drop=True)
        rows = found.rows
        is_unchanged = rows[["rate", "region"]].equals(origin[["rate", "region"]])
        _require(is_unchanged, "it changed a column that immutable locks")
        # An age that starts outside the bounds may stay as it is.
        inside = rows["age"].between(25, 60) | (rows["age"] == origin["age"])
        _require(inside.all(), "it moved a column outside its bounds")

        _check_rules(fitted(_approve, **_RULES), X, reference)
        # This model reads only the column that is locked, so no counterfactual exists.
        _check_budget(fitted(_ask_owner, immutable=["owner"]), X.iloc[:1])
    _require(table.equals(untouched), "it altered the rows that it was given")


def _check_valid(found: Counterfactuals, X: pd.DataFrame, reference: pd.DataFrame) -> None:
    """Check the dtypes and the labels of some counterfactuals."""
    rows = found.rows
    _require(isinstance(rows, pd.DataFrame), "it did not return the table type given")
    _require(rows.dtypes.equals(X.dtypes), "it changed the columns or their dtypes")
    _require(len(rows) == len(found.source), "rows and source differ in length")
    labels = _approve(rows)
    _require(np.array_equal(labels, found.labels), "its labels are not the model's")
    original_labels = _approve(X)[found.source]
    _require(np.all(labels != original_labels), "a row does not flip the model")
    _require(rows["region"].isin(reference["region"]).all(), "it made up a category")


def _check_rules(
    explainer: BaseExplainer, X: pd.DataFrame, reference: pd.DataFrame
) -> None:
    """Check that an explainer fitted with `_RULES` keeps to those constraints.

    `direction` is checked on the counterfactuals. The others are also checked on every
    made-up row that the model was sent.
    """
    # The `_Model` keeps appending to this list, so it will hold the search's tables too.
    sent_tables = explainer.reference_.model.tables
    found = explainer.generate(X)
    _check_valid(found, X, reference)
    younger = found.rows["age"].to_numpy() < X["age"].to_numpy()[found.source]
    _require(not younger.any(), "it moved a column against its direction")
    # Real rows need not meet the constraints, so keep only those that match no real one.
    all_rows = pd.concat([found.rows, *sent_tables])
    real_rows = pd.concat([reference, X])
    merged = all_rows.merge(real_rows, how="left", indicator=True)
    is_made_up = merged.pop("_merge") == "left_only"
    made_up = merged[is_made_up]
    made_up_pairs = set(zip(made_up["owner"], made_up["region"], strict=True))
    real_pairs = set(zip(reference["owner"], reference["region"], strict=True))
    _require(made_up_pairs <= real_pairs, "it broke up linked columns")
    _require(np.allclose(made_up["rate"], _rate(made_up)), "it left a derived column stale")
    _require(_is_valid(made_up).all(), "it used a row that valid refuses")


def _check_repeatable(
    explainer: Any, twin: Any, found: Counterfactuals, X: pd.DataFrame
) -> None:
    """Check that a row's result depends on nothing but the row and the seed.

    `found` is the explainer's result for the four rows of X, and `twin` is a clone that was
    fitted in the same way. Each case explains row 1 of X again.
    """
    expected = found.rows[found.source == 1].reset_index(drop=True)
    # `position` is where row 1 of X stands among `rows`.
    for variant, rows, position, problem in [
        (explainer, X.iloc[[1]], 0, "a row's result depends on the other rows"),
        (explainer, X.iloc[::-1], 2, "a row's result depends on its position"),
        (twin, X.iloc[[1]], 0, "a clone with the same seed gives another result"),
        (pickle.loads(pickle.dumps(explainer)), X.iloc[[1]], 0, "pickling changes it"),
    ]:
        again = variant.generate(rows)
        actual = again.rows[again.source == position].reset_index(drop=True)
        _require(actual.equals(expected), problem)


def _check_budget(explainer: BaseExplainer, row: pd.DataFrame) -> None:
    """Check the queries spent on a row that has no counterfactual."""
    model = explainer.reference_.model
    model.n_queries = 0
    _require(len(explainer.generate(row)) == 0, "it claims an impossible counterfactual")
    budget = explainer._budget
    _require(model.n_queries <= budget, f"it exceeded its budget of {budget} queries")


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise AssertionError(f"The explainer breaks the contract: {problem}.")


class _Model:
    """A model that predicts by `rule`, and checks and records every table that it gets."""

    def __init__(self, rule: Callable[..., np.ndarray], dtypes: pd.Series) -> None:
        self.rule = rule
        self.dtypes = dtypes
        self.n_queries = 0
        self.tables: list[pd.DataFrame] = []

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        _require(X.dtypes.equals(self.dtypes), "the model got other columns or dtypes")
        self.n_queries += len(X)
        self.tables.append(X)
        return self.rule(X)


def _approve(X: pd.DataFrame) -> np.ndarray:
    """The usual test model: a linear rule that reads every column."""
    credit = X["income"].fillna(0) + (X["age"] - 45) / 15 + X["rate"] + X["owner"]
    penalty = X["region"] == "north"
    return np.where(credit - penalty > 0.5, "approve", "decline")


def _ask_owner(X: pd.DataFrame) -> np.ndarray:
    """A test model that reads only the column "owner"."""
    return np.where(X["owner"], "approve", "decline")


def _rate(X: pd.DataFrame) -> pd.Series:
    """The formula of the derived column "rate": an arbitrary function of the age."""
    return X["age"] % 17 / 17


def _is_valid(X: pd.DataFrame) -> pd.Series:
    """The test's `valid` function, which refuses an arbitrary range of incomes."""
    return ~X["income"].between(0.2, 0.6)


_RULES = {
    "linked": [["owner", "region"]],
    "derived": {"rate": _rate},
    "direction": {"age": "up"},
    "valid": _is_valid,
}


def _make_table() -> pd.DataFrame:
    """Return 200 reference rows and 4 to explain, of mixed dtypes and with missing values.

    "rate" follows from "age", to test `derived`. No owner lives in the east, so that
    `linked` has a combination to avoid.
    """
    rng = np.random.default_rng(0)
    n = 204
    table = pd.DataFrame(
        {
            "income": np.where(np.arange(n) % 10 == 2, np.nan, rng.normal(size=n)),
            "age": rng.integers(18, 80, n).astype("int16"),
            "rate": rng.random(n),
            "owner": rng.random(n) < 0.5,
            "region": pd.Categorical(rng.choice(["north", "south", "east"], n)),
        }
    )
    owner_outside_east = table["owner"] & (table["region"] != "east")
    return table.assign(rate=_rate, owner=owner_outside_east)
