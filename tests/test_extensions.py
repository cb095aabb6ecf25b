"""What a subclass replaces is obeyed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch, Counterfactuals, GrowingSpheres

from .helpers import approve, loans, pipeline, searching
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
    assert explanations.to_frame().drop(columns="reason").equals(decisions)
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
