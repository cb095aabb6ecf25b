"""With `real_rows_only`, the model sees no row that the user did not pass."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.base import clone

import mapie_scce as ms
from mapie_scce import display, explainers

from ..helpers import Spy, approve, by_first_column, loans, margin, normal
from ..text.conftest import Router, make_tickets

pytestmark = pytest.mark.filterwarnings("ignore:The sets hold", "ignore:Ties")
CLASSES = ["bad", "good"]


def rows_of(tables):
    table = pd.concat(pd.DataFrame(table).set_axis(range(len(table))) for table in tables)
    return set(map(repr, table.itertuples(index=False, name=None)))


def tables(n, seed):
    X, y = loans(n, seed)
    X["region"] = X["region"].astype("category")
    X["account"] = 2**60 + np.arange(n) % 2  # which a float cannot tell apart
    return X.set_axis(X.index + 10_000 * seed), y


def texts(n, seed):
    X, y = make_tickets(n, seed)
    return pd.Series(X, np.arange(n) + 10_000 * seed), y


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("make", [tables, texts])
def test_a_whole_life_shows_only_the_users_rows(make, learns, tmp_path):
    spy = Spy(approve if make is tables else Router().predict)
    (X, y), (X_new, y_new), (X_last, y_last) = (make(500, seed) for seed in range(3))
    model = ms.RemoteModel(spy, classes=np.unique(y), real_rows_only=True)
    clf = ms.ConformalSelectiveClassifier(
        model,
        confidence=ms.OutcomeConfidence() if learns else None,
        protected={"owner": []} if make is tables else None,
    ).fit(X, y)
    assert spy.n_rows <= len(X) + 300

    before = spy.n_rows
    tonight = clf.triage(X_new, spot_checks=20, batch="2027-03-01")
    assert spy.n_rows - before == len(X_new)
    for reason in tonight.queue:
        assert "No change was tried" in reason.text
        assert "would say" not in reason.text
        assert reason.counterfactual is None
    assert np.mean([len(reason.factors) > 0 for reason in tonight.queue]) > 0.9

    ledger, monitor = ms.Ledger(tmp_path / "a.db"), ms.Monitor(clf)
    ledger.record(X_new, tonight)
    ledger.add_outcomes(pd.Series(y_new, X_new.index).rename_axis("id"))
    assert monitor.sync(ledger).ok
    clone(clf).fit(*ledger.training_data())
    page = display.audit_report(clf, ledger=ledger)
    assert ("could not be tested" in page) == (make is tables)
    display.audit_report(clf, X_last, y_last)

    loaded = pickle.loads(pickle.dumps(clf.with_model(None))).with_model(model)
    assert loaded.check_model() == 0
    loaded.explain(X_last)
    for score in ms.CounterfactualMarginScore, ms.CounterfactualConformityScore:
        own = score(X, y_reference=y if learns else None)
        SplitConformalClassifier(model, 0.7, own).conformalize(X_new, y_new).predict_set(
            X_last
        )
    cross = CrossConformalClassifier(model, 0.7, ms.CounterfactualMarginScore(), cv=2)
    cross.fit_conformalize(X_new, y_new).predict_set(X_last)
    assert rows_of(spy.tables) <= rows_of([X, X_new, X_last])


def test_an_identifier_gets_no_stand_in():
    (X, y), spy = loans(400), Spy(approve)
    X["name"] = [f"person {i}" for i in range(400)]
    model = ms.BlackBox(spy, real_rows_only=True)
    with pytest.warns(UserWarning, match="cannot be checked for changes"):
        clf = ms.ConformalSelectiveClassifier(model).fit(X, y)
    assert "not checked" in repr(ms.Monitor(clf).update(X, clf.decide(X)))
    earlier = ms.ConformalSelectiveClassifier(approve, confidence=ms.EstimatedDistance())
    with pytest.warns(UserWarning, match="was not compared"):
        earlier.fit(X).with_model(model).explain(X[:5])
    assert rows_of(spy.tables) <= rows_of([X])


@pytest.mark.parametrize(
    "fit",
    [
        lambda model, X: explainers.BoundarySearch().fit(model, X),
        lambda model, X: explainers.GrowingSpheres().fit(model, X),
        lambda model, X: explainers.ILS().fit(model, X),
        lambda model, X: explainers.DiCE().fit(model, X),
        lambda model, X: explainers.LORE().fit(model, X),
        lambda model, X: ms.CounterfactualDistance().fit(model.predict, X),
        lambda model, X: ms.OutcomeConfidence(ms.CounterfactualDistance()).fit(
            model, X, approve(X)
        ),
        lambda model, X: ms.ConformalSelectiveClassifier(
            ms.BlackBox(model), explainer=explainers.GrowingSpheres()
        ).fit(X),
    ],
)
def test_a_search_refuses_before_it_asks(fit):
    spy = Spy(approve)
    with pytest.raises(ValueError, match=r"real_rows_only=True\. (Use|Leave)"):
        fit(ms.RemoteModel(spy, real_rows_only=True), loans(100)[0])
    assert not spy.tables


def test_other_changes_and_the_map_refuse(close_figures):
    X, spy = loans(400)[0], Spy(approve)
    clf = ms.ConformalSelectiveClassifier(ms.BlackBox(spy, real_rows_only=True)).fit(X)
    with pytest.raises(ValueError, match="Leave out kind"):
        clf.explain(X, "acceptance")
    with pytest.raises(ValueError, match="Plot RiskCoverageDisplay"):
        display.RejectionRegionDisplay.from_estimator(clf, X, features=["age", "debt"])
    assert rows_of(spy.tables) <= rows_of([X])


def test_a_function_around_the_model_is_no_way_past_it():
    X, spy = loans(400)[0], Spy(approve)
    bureau = ms.RemoteModel(spy, real_rows_only=True)
    with pytest.raises(ValueError, match="Pass that model itself"):
        ms.ConformalSelectiveClassifier(lambda X: bureau.predict(X)).fit(X)
    assert rows_of(spy.tables) <= rows_of([X])


@pytest.mark.filterwarnings("ignore:No expert")
def test_the_other_estimators_work():
    (X, y), labels, scores = loans(600), Spy(approve), Spy(margin)
    model = ms.BlackBox(labels, classes=CLASSES, real_rows_only=True)
    scorer = ms.RemoteModel(scores, real_rows_only=True)
    policy = ms.ScoreModel(scorer, [0], classes=CLASSES)
    explaining = [
        ms.SetSizeClassifier(model).fit(X, y),
        ms.RiskControlledClassifier(model, max_missed={"bad": 0.2}).fit(X, y),
        ms.ConformalSelectiveClassifier(policy, confidence=ms.ScoreMargin()).fit(X),
        ms.DeferringClassifier(model, coverage=0.8).fit(X, y, expert=y),
        ms.SelectiveRegressor(scorer).fit(X, X["debt"]),
    ]
    for estimator in explaining:
        assert "No change was tried" in estimator.explain(X[:20])[0].text
    ms.CounterfactualMarginClassifier(model).fit(X).decision_function(X)
    ms.DynamicSelectionClassifier([model], competence="confidence").fit(X, y).predict(X)
    ms.CascadeClassifier(ms.ConformalSelectiveClassifier(approve), model).fit(X, y).predict(
        X
    )
    assert rows_of(labels.tables + scores.tables) <= rows_of([X])


def test_a_handful_of_rows_with_another_label_still_show_a_direction():
    def model(X):
        return X[:, :10].sum(axis=1) > 8.5

    X, X_new = normal(1500, 40), normal(500, 40, seed=1)
    assert model(X).sum() == 10
    confidence = ms.EstimatedDistance().fit(ms.BlackBox(model, real_rows_only=True), X)
    closeness = X_new[:, :10].sum(axis=1)
    assert spearmanr(confidence.score_samples(X_new), -closeness)[0] > 0.6


def test_an_unseen_category_costs_no_made_up_rows():
    X = pd.DataFrame({"a": normal(200)[:, 0], "kind": pd.Categorical(["x", "y"] * 100)})
    spy = Spy(lambda X: X["a"] > 0)
    clf = by_first_column(ms.BlackBox(spy, real_rows_only=True)).fit(X)
    spy.tables.clear()
    clf.predict(X[:2].assign(kind=pd.Categorical(["x", "z"])))
    assert [table["kind"].tolist() for table in spy.tables] == [["x", "z"]]


class FirstSparseColumn(ms.BaseConfidence):
    def fit(self, model, X_reference):
        return self

    def score_samples(self, X):
        return np.abs(X.toarray()[:, 0])


def test_a_model_of_sparse_rows_is_checked_on_real_ones():
    X, spy = normal(200), Spy(lambda X: X.toarray()[:, 0] > 0)
    model = ms.BlackBox(spy, real_rows_only=True)
    clf = by_first_column(model, confidence=FirstSparseColumn()).fit(sparse.csr_matrix(X))
    spy.tables.clear()
    clf.check_model()
    assert np.isin(sparse.vstack(spy.tables).toarray(), X).all()
