import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.explainers import ILS, BoundarySearch, GrowingSpheres

from ..helpers import Spy, approve, first_is_positive, loans, normal, searching

KINDS = ("counterfactual", "acceptance", "semifactual")


def everything_made(model, X, explainer, n_rows=40):
    """Return all rows sent to the model or shown, and the plain reasons."""
    spy = Spy(model)
    clf = ms.ConformalSelectiveClassifier(
        spy,
        coverage=0.6,
        confidence=ms.CounterfactualDistance(explainer),
        calibration_size=n_rows,
        random_state=0,
    ).fit(X[n_rows:])
    assert_array_equal(clf.accept(X[:n_rows]), clf.decide(X[:n_rows])["accepted"])
    reasons = [clf.explain(X[:n_rows], kind) for kind in KINDS]
    return pd.concat([*spy.tables, *(own.counterfactuals for own in reasons)]), reasons[0]


@pytest.mark.parametrize("options", [{}, {"dtype": float}, {"drop_first": True}])
def test_one_hot_german_credit_stays_one_hot_in_any_order(shared, options):
    raw = pd.read_csv(shared / "data/german_credit.csv")
    y, text = raw.pop("default"), raw.select_dtypes(exclude="number").columns
    X = pd.get_dummies(raw, **options).sample(frac=1, axis=1, random_state=0)
    scale = X.astype(float).std()
    model = LogisticRegression().fit(X / scale, y)
    rows, reasons = everything_made(lambda X: model.predict(X / scale), X, BoundarySearch())
    for column in text:
        hot = rows.filter(like=f"{column}_").sum(axis=1)
        assert (
            hot.isin([0, 1]).mean() > 0.97 if "drop_first" in options else (hot == 1).all()
        )
    for item in reasons.rejected():
        assert item.text.count(" instead of ") == 1


def test_a_one_hot_set_is_worded_as_one_column(X_new):
    X = pd.get_dummies(loans(400)[0][["age", "region"]]).assign(region_west=False)
    explainer = BoundarySearch(immutable=["age"])
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["region_north"],
        confidence=ms.CounterfactualDistance(explainer),
        coverage=1,
    )
    west = X[:1].assign(
        region_north=False, region_south=False, region_east=False, region_west=True
    )
    item = clf.fit(X).explain(west)[0]
    assert 'if region were "north" instead of "west". ' in item.text
    assert set(item.changes["feature"]) == {"region_north", "region_west"}


def test_adults_two_education_columns_stay_together(shared):
    X = pd.read_csv(shared / "data/adult.csv", nrows=1500).drop(columns="income")
    rows, reasons = everything_made(
        lambda X: X["education_num"] + X["age"] / 100 > 10.4, X, BoundarySearch()
    )
    assert rows.groupby("education")["education_num"].nunique().max() == 1
    assert any(
        'education were "' in item.text and "(education_num " in item.text
        for item in reasons
    )


def test_links_are_found_only_where_the_rows_show_them():
    X = loans(600)[0]
    X = X.assign(
        code=X["region"].map({"north": 1, "south": 2, "east": 3}), rare=X.index == 7
    )

    def links(X, **options):
        known = GrowingSpheres(**options).fit(approve, X).reference_
        return {
            frozenset(known.schema.names[j] for j in own.columns)
            for own in known.domain.links
        }

    found = frozenset({"region", "code"})
    assert links(X) == {found}
    assert links(X, linked=[["age", "owner"]]) == {found, frozenset({"age", "owner"})}
    assert (
        links(X, linked=None)
        == links(pd.concat([X[:12].drop(columns="code")] * 50))
        == set()
    )


def burden(X):
    return X["debt"] / X["age"]


def is_valid(X):
    return (X["age"] >= 30) | ~X["owner"]


@pytest.mark.filterwarnings(
    "ignore:Ties", "ignore:.*found no counterfactual", "ignore:The search failed"
)
@pytest.mark.parametrize(
    ("explainer", "n_rows"),
    [
        (BoundarySearch(), 40),
        (BoundarySearch(device="cpu"), 9),
        (GrowingSpheres(n_samples=20), 9),
        (ILS(max_epochs=2), 4),
    ],
    ids=repr,
)
def test_a_model_that_raises_on_impossible_rows_never_sees_one(explainer, n_rows):
    def strict(X):
        assert is_valid(X).all()
        assert np.allclose(X["burden"], burden(X))
        return approve(X.assign(debt=40 * X["burden"]))

    X = loans(400)[0].assign(burden=burden)
    X = X[is_valid(X)]
    explainer.set_params(
        derived={"burden": burden}, valid=is_valid, direction={"age": "up"}
    )
    rows, reasons = everything_made(strict, X, explainer, n_rows)
    strict(rows)
    shown = reasons.counterfactuals
    assert len(shown) >= 0.75 * n_rows
    assert (shown["age"] >= X.loc[shown.index, "age"]).all()
    for item in reasons:
        assert ("which makes burden" in item.text) == (
            "burden" in set(item.changes["feature"])
        )


def test_an_ordered_category_has_a_direction(X_new):
    order = pd.CategoricalDtype(["south", "north", "east"], ordered=True)
    X = X_new.astype({"region": order})
    found = (
        BoundarySearch(direction={"region": "down"}, random_state=0)
        .fit(approve, X)
        .generate(X)
    )
    steps = (
        found.rows["region"].cat.codes.to_numpy()
        - X["region"].cat.codes.to_numpy()[found.source]
    )
    assert steps.min() < steps.max() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linked": ["age", "debt"]}, "list of groups"),
        ({"linked": "yes"}, "list of groups"),
        ({"linked": [["age", "dept"]]}, "unknown column 'dept'"),
        ({"direction": {"age": "higher"}}, "must be one of"),
        ({"direction": {"region": "up"}}, "needs an order"),
        ({"direction": ["age"]}, "must map columns"),
        ({"derived": {"debt": 3}}, "must be a function"),
        ({"derived": {"debt": lambda X: X["dept"]}}, "failed on the reference rows.*dept"),
        ({"derived": {"debt": lambda X: 100 * X["debt"]}}, "formula and units"),
        ({"derived": {"debt": lambda X: X["debt"]}, "immutable": ["debt"]}, "no other"),
        ({"valid": lambda X: X["age"]}, "one boolean per row"),
        ({"valid": lambda X: X["age"] < 0}, "refuses every"),
    ],
)
def test_bad_constraints_are_refused_before_the_model_is_asked(options, message, X_new):
    spy = Spy(approve)
    with pytest.raises((TypeError, ValueError), match=message):
        ms.ConformalSelectiveClassifier(spy, confidence=searching(**options)).fit(X_new)
    assert spy.n_rows == 0


def test_a_customers_repeated_rows_are_no_link():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"customer": range(100), "age": rng.integers(18, 80, 100), "pay": rng.random(100)}
    )
    X = pd.concat([X] * 12, ignore_index=True).assign(debt=rng.random(1200))
    assert (
        GrowingSpheres().fit(lambda X: X["pay"] > X["debt"], X).reference_.domain.links
        == []
    )


@pytest.mark.parametrize("linked", ["auto", [["age", "senior"]]])
def test_a_number_with_its_own_band_changes_no_more_than_it_must(linked):
    X = loans(900)[0].assign(senior=lambda X: X["age"] >= 65)
    confidence = ms.EstimatedDistance(BoundarySearch(linked=linked))
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["age"] >= 40, confidence=confidence, random_state=0
    )
    shown = clf.fit(X).explain(X[X["age"] == 39]).counterfactuals
    assert shown["age"].between(40, 41).all()
    assert not shown["senior"].any()


def test_a_model_that_flips_only_on_a_locked_column_or_never(X_new):
    spy = Spy(lambda X: X["owner"])
    search = BoundarySearch(immutable=["owner"]).fit(spy, X_new)
    spy.tables.clear()
    with pytest.warns(UserWarning, match="immutable or bounds rule out"):
        assert len(search.generate(X_new).rows) == 0
    assert spy.n_rows <= 37 * len(X_new)
    with pytest.raises(ValueError, match="predicts one class"):
        search.fit(lambda X: np.ones(len(X)), X_new)


def test_locked_columns_stay_exactly_equal(X_new):
    X = X_new.assign(id=2**60 + np.arange(len(X_new)))
    found = (
        BoundarySearch(immutable=["debt", "id"], random_state=0).fit(approve, X).generate(X)
    )
    for name in ("debt", "id"):
        assert_array_equal(found.rows[name], X[name].iloc[found.source])
    with pytest.raises(ValueError, match="unknown column 'dept'"):
        BoundarySearch(immutable=["dept"]).fit(approve, X)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"immutable": ["a", "n"]}, "immutable locks every column"),
        ({"bounds": {"n": (1.2, 1.8)}}, "wide enough to hold a value"),
        (
            {"derived": {"n": lambda X: [1]}},
            r"derived\['n'\] must return one value per row",
        ),
    ],
)
def test_constraints_that_no_row_can_meet_are_refused(options, words):
    X = pd.DataFrame({"a": normal(100)[:, 0], "n": np.arange(100) % 9})
    with pytest.raises(ValueError, match=words):
        BoundarySearch(random_state=0, **options).fit(first_is_positive, X)


def test_bounds_on_a_float32_column_hold_in_its_own_precision():
    X = pd.DataFrame(normal(100), columns=["a", "b"], dtype="float32")
    spy = Spy(first_is_positive)
    search = GrowingSpheres(1, bounds={"a": (-0.1, 0.1)}, random_state=0).fit(spy, X)
    assert len(search.generate(X[:10]).rows)
    sent = pd.concat(spy.tables)["a"]
    assert sent[~sent.isin(X["a"])].abs().max() == np.float32(0.1)


def test_a_column_without_values_is_no_obstacle():
    X = pd.DataFrame({"a": normal(100)[:, 0], "empty": np.nan})
    search = BoundarySearch(1, fit_queries=600, random_state=0).fit(first_is_positive, X)
    found = search.generate(X[:3]).rows
    assert_array_equal(first_is_positive(found), 1 - first_is_positive(X[:3]))
    assert found["empty"].isna().all()


def test_spheres_with_a_budget_for_one_shell_stay_within_it():
    X, spy = normal(100), Spy(first_is_positive)
    search = GrowingSpheres(1, n_samples=20, max_queries=22, random_state=0).fit(spy, X)
    spy.tables.clear()
    assert first_is_positive(search.generate(np.array([[0.01, 0.0]])).rows).tolist() == [0]
    assert spy.n_rows <= 22


@pytest.mark.filterwarnings("ignore:GrowingSpheres found no")
@pytest.mark.parametrize("identifier", ["C{}".format, lambda i: np.datetime64(i, "D")])
def test_identifiers_that_bounds_allow_survive_saving(identifier):
    ids = pd.Series(["none", *map(identifier, range(199))], dtype=object)
    X = pd.DataFrame({"a": normal(200)[:, 0], "id": ids})
    search = GrowingSpheres(1, bounds={"id": ["none"]}, immutable="a", random_state=0)
    search = pickle.loads(pickle.dumps(search.fit(is_anonymous_or_large, X)))
    assert set(search.generate(X[1:4]).rows["id"]) == {"none"}


def is_anonymous_or_large(X):
    return (X["id"] == "none") | (X["a"] > 1)
