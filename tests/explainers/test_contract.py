import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings, strategies as st
from numpy.testing import assert_array_equal

from mapie_scce import ConformalSelectiveClassifier, CounterfactualDistance
from mapie_scce.explainers import (
    ILS,
    LORE,
    BaseExplainer,
    BoundarySearch,
    DiCE,
    GrowingSpheres,
    check_explainer,
)

from ..helpers import approve, first_is_positive, grade, loans, normal

EXPLAINERS = [
    BoundarySearch(),
    BoundarySearch(device="cpu"),
    GrowingSpheres(),
    ILS(max_epochs=3),
    DiCE(),
    DiCE(method="random"),
    DiCE(method="genetic", max_queries=2000),
    LORE(n_neighbors=200),
    LORE(neighborhood="random"),
]
every_explainer = pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)


def fitted(explainer, model, X):
    return type(explainer)(**explainer.get_params() | {"random_state": 0}).fit(model, X)


class Borrow(BaseExplainer):
    def fit(self, model, X_reference):
        super().fit(model, X_reference)
        self.rows_ = X_reference
        return self

    def propose(self, row, target, rng):
        return self.rows_.sample(30, random_state=rng)


@pytest.mark.parametrize("explainer", [*EXPLAINERS, Borrow()], ids=repr)
def test_contract(explainer):
    check_explainer(explainer)


class Unseeded(Borrow):
    def propose(self, row, target, rng):
        return super().propose(row, target, np.random.default_rng())


class Lying(Borrow):
    def generate(self, X, target=None):
        found = super().generate(X, target)
        return type(found)(X.iloc[found.source], found.source, found.labels)


class Greedy(Borrow):
    def propose(self, row, target, rng):
        self.reference_.model.predict(self.rows_)
        return super().propose(row, target, rng)


@pytest.mark.parametrize(
    ("explainer", "message"),
    [(Unseeded(), "depends"), (Lying(), "labels"), (Greedy(max_queries=50), "budget")],
)
def test_the_contract_catches_faults(explainer, message):
    with pytest.raises(AssertionError, match=message):
        check_explainer(explainer)


def test_a_confidence_uses_and_rechecks_a_replaced_generate(X_new):
    confidence = CounterfactualDistance(Lying()).fit(approve, X_new)
    with pytest.warns(UserWarning, match="3 of 3"):
        assert not confidence.score_samples(X_new[:3]).any()


def awkward_table():
    rng, n = np.random.default_rng(0), 150
    return pd.DataFrame(
        {
            "a=b": np.where(rng.random(n) < 0.7, 0, rng.random(n) * 1e-5),
            7: pd.Series(rng.integers(3, size=n)).astype("category"),
            "flag": rng.random(n) < 0.5,
            "small": rng.integers(200, size=n).astype("uint8"),
            "count": pd.Series(rng.integers(9, size=n), dtype="Int64").mask(
                rng.random(n) < 0.1
            ),
            "text": pd.Series(rng.choice(["x", "y", None], n), dtype=object),
        }
    )


def awkward_model(X):
    return (X["a=b"] * 1e5 + X["small"] / 100 + (X[7] == 1) + X["flag"] > 2).to_numpy()


TABLES = {
    "awkward": (awkward_table(), awkward_model),
    "array": (normal(150, 3), first_is_positive),
    "one_column": (normal(150, 1), first_is_positive),
    "categorical": (
        pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (150, 4))),
        lambda X: (X == "a").sum(axis=1) > 1,
    ),
    "polars": (pl.from_pandas(loans(150)[0]), approve),
}


@every_explainer
@pytest.mark.parametrize("table", TABLES)
def test_tables_that_trip_other_packages(explainer, table):
    X, model = TABLES[table]
    rows = X[:3]
    if table == "awkward":
        rows = rows.assign(text=pd.Series(["unseen", None, "x"], dtype=object))
    found = fitted(explainer, model, X).generate(rows)
    assert set(found.source) == {0, 1, 2}
    assert type(found.rows) is type(X)
    assert np.all(np.asarray(model(found.rows)) != np.asarray(model(rows))[found.source])
    if table in ("awkward", "polars"):
        assert list(found.rows.dtypes) == list(X.dtypes)


@pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)
def test_a_target_among_three_classes(explainer, X_new):
    search, X = fitted(explainer, grade, X_new), X_new.groupby(grade(X_new)).head(1)
    found = search.generate(X, target="top")
    assert set(grade(found.rows)) == {"top"}
    assert_array_equal(np.unique(found.source), np.flatnonzero(grade(X) != "top"))
    with pytest.raises(ValueError, match="Choose one of"):
        search.generate(X, target="best")


@pytest.mark.filterwarnings("ignore:Ties at")
@every_explainer
def test_each_serves_a_classifier_and_its_explanations(explainer, X_new):
    confidence = CounterfactualDistance(explainer, aggregation="min")
    clf = ConformalSelectiveClassifier(
        approve, coverage=0.5, confidence=confidence, calibration_size=3, random_state=0
    ).fit(X_new)
    for explanation in clf.explain(X_new[:2]):
        assert approve(explanation.counterfactual)[0] != explanation.prediction


COLUMNS = {
    "float64": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-6, 6),
    "float32": lambda rng, n: rng.normal(size=n),
    "int8": lambda rng, n: rng.integers(-128, 128, n),
    "Int64": lambda rng, n: rng.choice([1, 5, 900, None], n),
    "bool": lambda rng, n: rng.random(n) < 0.5,
    "string": lambda rng, n: rng.choice(["a", "b", "c", None], n),
    "category": lambda rng, n: rng.choice(["a", "b", "c"], n),
    "datetime64[s]": lambda rng, n: rng.integers(2e4, size=n).astype("datetime64[D]"),
}


@settings(max_examples=40)
@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    st.integers(0, 1000),
    st.sampled_from([BoundarySearch(), GrowingSpheres()]),
)
def test_every_counterfactual_flips_the_model(dtypes, seed, explainer):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {f"c{j}": pd.Series(COLUMNS[t](rng, 50), dtype=t) for j, t in enumerate(dtypes)}
    )
    pivots = {name: X[name].dropna().iloc[0] for name in X}

    def model(X):
        votes = [
            X[name] == pivot if isinstance(pivot, str | np.bool_) else X[name] >= pivot
            for name, pivot in pivots.items()
        ]
        return sum(vote.fillna(False).to_numpy(int) for vote in votes) % 3

    assume(len(set(model(X[:40]))) > 1)
    found = fitted(explainer, model, X[:40]).generate(X[40:])
    assert len(found) > 0
    assert found.rows.dtypes.equals(X.dtypes)
    assert_array_equal(model(found.rows), found.labels)
    assert np.all(found.labels != model(X[40:])[found.source])
