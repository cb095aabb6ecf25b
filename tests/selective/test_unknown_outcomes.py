"""Labels with gaps set the threshold as any rows do, and bound no error by default."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import FirstColumn, first_is_positive, normal

X = normal(2000)
y = 1 * (X[:, 0] + normal(2000, 1, seed=1)[:, 0] > 0)
LATE = np.where(np.random.default_rng(0).random(2000) < np.where(y, 0.5, 0.48), y, None)


def rule(model=first_is_positive):
    return ms.ConformalSelectiveClassifier(
        model, coverage=0.85, confidence=FirstColumn(), random_state=0
    )


@pytest.mark.parametrize(
    "labels", [LATE, np.where(abs(X[:, 0]) < 0.2, y, None), [None] * 2000]
)
def test_a_rule_that_needs_no_labels_takes_gaps(labels):
    assert rule().fit(X, labels).threshold_ == rule().fit(X).threshold_
    assert rule().fit(X[:500]).calibrate(X[500:], labels[500:]).accept(X).any()


def test_the_default_confidence_takes_a_ledgers_training_data(clf, X_new, tmp_path):
    ledger = ms.Ledger(tmp_path / "a.db")
    tonight = clf.triage(X_new, batch="a")
    ledger.record(X_new, tonight)
    ledger.add_outcomes(tonight.queue.to_frame()["prediction"])
    refitted = ms.ConformalSelectiveClassifier(clf.estimator, coverage=0.8, random_state=0)
    assert 0.7 < refitted.fit(*ledger.training_data()).accept(X_new).mean() < 0.9


def test_a_model_that_we_train_learns_from_the_known_labels():
    clf = rule(LogisticRegression()).fit(X, LATE)
    assert clf.classes_.tolist() == [0, 1]
    assert np.mean(clf.predict(X) == y) > 0.7


def test_there_is_no_bound_unless_the_gaps_are_said_to_be_random():
    clf = rule().fit(X, LATE)
    with pytest.raises(ValueError, match="missing_at_random=True"):
        clf.error_bound()
    with pytest.raises(ValueError, match="missing_at_random=True"):
        clf.with_coverage(0.5).error_bound()
    assert rule().fit(X, y).error_bound() < clf.error_bound(missing_at_random=True) < 0.35
    page = audit_report(clf, X + 0.001, y)
    assert "Nothing is promised about the answers being right" in page


@pytest.mark.parametrize(
    "clf",
    [
        ms.RiskControlledClassifier(len, max_error=0.3, confidence=ms.OutcomeConfidence()),
        ms.SetSizeClassifier(len),
        ms.CostSelectiveClassifier(len, rejection_cost=0.2),
        ms.PlugInRuleAUC(LogisticRegression()),
    ],
    ids=lambda clf: type(clf).__name__,
)
def test_a_rule_that_reads_the_labels_refuses_gaps_before_any_query(clf):
    with pytest.raises(ValueError, match="rarely a fair sample") as caught:
        clf.fit(X, LATE)
    assert "rows out" not in str(caught.value)


def test_rows_that_fit_has_seen_bound_no_error():
    clf = rule().fit(X, y)
    with pytest.warns(UserWarning, match="were given to fit"):
        clf.calibrate(X, y)
    with pytest.raises(ValueError, match="were given to fit"):
        clf.with_coverage(0.9).error_bound()
