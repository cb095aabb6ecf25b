"""What a subclass replaces is obeyed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.explainers import (
    BaseExplainer,
    BoundarySearch,
    Counterfactuals,
    GrowingSpheres,
)

from .helpers import Spy, approve, loans, pipeline, searching
from .saved.every_object import Age


class LastOnly(BoundarySearch):
    def generate(self, X, target=None):
        found = super().generate(X, target)
        last = np.diff(found.source, append=-1) != 0
        return Counterfactuals(found.rows[last], found.source[last], found.labels[last])


class ByDebt(ms.CounterfactualDistance):
    def score_samples(self, X):
        return super().score_samples(X) * np.asarray(X["debt"])


def fitted(confidence, **options):
    clf = ms.ConformalSelectiveClassifier(
        approve, coverage=0.7, confidence=confidence, random_state=0, **options
    )
    return clf.fit(loans(500)[0])


@pytest.mark.parametrize(
    ("confidence", "options"),
    [
        (ms.CounterfactualDistance(LastOnly()), {}),
        (ByDebt(), {}),
        (Age(), {"explainer": BoundarySearch()}),
        (Age(), {"explainer": GrowingSpheres()}),
    ],
)
def test_every_method_agrees_and_gives_reasons(confidence, options, X_new):
    clf = fitted(confidence, **options)
    decisions, explanations = clf.decide(X_new), clf.explain(X_new)
    assert_array_equal(decisions["confidence"], clf.confidence_.score_samples(X_new))
    assert_array_equal(decisions["accepted"], clf.accept(X_new))
    expected = decisions.assign(counterfactual_found=True)  # each reason has one
    assert explanations.to_frame().drop(columns="reason").equals(expected)
    for item in explanations.rejected():
        assert approve(item.counterfactual)[0] != item.prediction


def test_the_replaced_methods_change_the_scores(X_new):
    plain = fitted(None).score_samples(X_new)
    assert_array_equal(fitted(ByDebt()).score_samples(X_new), plain * X_new["debt"])
    last = fitted(ms.CounterfactualDistance(LastOnly())).score_samples(X_new)
    assert np.mean(last != plain) > 0.5


def test_margins_obey_a_replaced_score(X_new):
    margins = ms.CounterfactualMarginClassifier(approve, confidence=ByDebt()).fit(X_new)
    scores = margins.confidence_.score_samples(X_new)
    assert_array_equal(np.abs(margins.decision_function(X_new)), scores)


def test_an_explainer_changes_no_decision_and_serves_every_kind(X_new):
    X, y = loans(500)
    plain = ms.PlugInRule(pipeline(LogisticRegression()), random_state=0).fit(X, y)
    assert plain.explain(X_new[:1])[0].counterfactual is None
    clf = ms.PlugInRule(plain.estimator, random_state=0, explainer=BoundarySearch()).fit(
        X, y
    )
    assert clf.decide(X_new).equals(plain.decide(X_new))
    for item in clf.explain(X_new, kind="acceptance").rejected():
        assert clf.accept(item.counterfactual)[0]


def test_a_confidence_is_no_explainer():
    with pytest.raises(TypeError, match="explainer must be"):
        fitted(Age(), explainer=searching())


class Unchanged(ms.OutcomeConfidence):
    def score_samples(self, X):
        return super().score_samples(X)


class OnACopy(ms.OutcomeConfidence):
    def score_samples(self, X):
        return super().score_samples(X.copy())


@pytest.mark.parametrize(("subclass", "queries"), [(Unchanged, 1), (OnACopy, 2)])
def test_a_subclass_that_changes_nothing_behaves_as_its_parent(subclass, queries, X_new):
    spy = Spy(approve)
    parent, child = (
        ms.ConformalSelectiveClassifier(
            model, coverage=0.6, confidence=kind(exposure="age"), random_state=0
        ).fit(*loans(500))
        for model, kind in [(approve, ms.OutcomeConfidence), (spy, subclass)]
    )
    spy.tables.clear()
    assert child.decide(X_new).equals(parent.decide(X_new))
    assert spy.n_rows == queries * len(X_new)
    assert (
        child.triage(X_new).queue.to_frame().equals(parent.triage(X_new).queue.to_frame())
    )


def is_adult(X):
    return X["age"] >= 30


@pytest.mark.parametrize(
    "confidence", [None, ms.EstimatedDistance(), ms.OutcomeConfidence()]
)
@pytest.mark.parametrize("kind", [BoundarySearch, GrowingSpheres])
@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
def test_the_classifiers_explainer_binds_the_confidence_too(confidence, kind):
    (X, y), spy = loans(400), Spy(approve)
    cap = {"fit_queries": 1000} if kind is BoundarySearch else {}
    clf = ms.ConformalSelectiveClassifier(
        spy,
        confidence=confidence,
        calibration_size=0,
        explainer=kind(valid=is_adult, **cap),
    ).fit(X, y)
    labelled_rows = len(X) * isinstance(confidence, ms.OutcomeConfidence)
    assert not cap or spy.n_rows <= 1000 + 200 + labelled_rows
    X_later = loans(100, seed=1)[0]
    clf.calibrate(X_later).triage(X_later)
    real = set(X["debt"].astype(str) + X["age"].astype(str))
    real |= set(X_later["debt"].astype(str) + X_later["age"].astype(str))
    young = pd.concat(spy.tables).query("age < 30")
    assert set(young["debt"].astype(str) + young["age"].astype(str)) <= real


class ByIncome(BaseExplainer):
    def propose(self, row, target, rng):
        return pd.concat([row, row]).assign(income=[-500.0, 500.0])


def test_reasons_come_from_a_users_propose(X_new):
    clf = fitted(ms.EstimatedDistance(), explainer=ByIncome())
    changes = clf.triage(X_new).queue.changes
    assert set(changes["feature"]) == {"income"}
    assert (changes["counterfactual"].abs() > 400).all()
