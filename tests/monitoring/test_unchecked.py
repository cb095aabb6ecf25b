"""The monitor is not ok about what it has not checked."""

import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mapie_scce as ms

from ..helpers import loans


def test_a_ledger_with_no_batch_is_an_alarm(clf, tmp_path):
    report = ms.Monitor(clf).sync(ms.Ledger(tmp_path / "mistyped.db"))
    assert (report.ok, report.alarms[0].kind) == (False, "unchecked")
    assert "mistyped.db" in report.alarms[0].text


def test_a_batch_that_cannot_be_checked_is_named_once_and_the_others_are_checked(
    clf, tmp_path
):
    (X, y), ledger, monitor = (
        loans(60, seed=1),
        ms.Ledger(tmp_path / "a.db"),
        ms.Monitor(clf),
    )
    ledger.record(X, clf.triage(X, capacity=1, batch="good"))
    ledger.record(X, clf.with_coverage(0.9).triage(X, capacity=1, batch="other"))
    piped = make_pipeline(FunctionTransformer(lambda X: X.rename(columns=str.lower)), clf)
    loud = X.rename(columns=str.upper)
    ledger.record(loud, ms.triage(piped, loud, capacity=1, batch="wide"))
    other, wide = monitor.sync(ledger).alarms
    assert other.kind == wide.kind == "unchecked"
    assert "Batch other, 60 rows: Its model and columns were not checked" in other.text
    assert "Batch wide" in wide.text
    assert "Missing columns" in wide.text
    assert monitor.history.index.tolist() == ["good", "other", "wide"]
    ledger.add_outcomes(X.assign(y=y)["y"], batch="wide")
    assert monitor.sync(ledger).ok
    assert monitor.history["ok"].tolist() == [True, False, False]
    assert monitor.history["error"].notna().tolist() == [False, False, True]


def test_unnamed_decisions_must_be_exactly_those_of_a_known_batch(clf):
    (X, y), monitor = loans(200, seed=1), ms.Monitor(clf)
    decisions = clf.decide(X)
    monitor.update(X, decisions)
    for table in decisions[:100], decisions.round(2), clf.decide(loans(200, seed=2)[0]):
        with pytest.raises(ValueError, match="batch="):
            monitor.record_outcomes(table, y[: len(table)])
    monitor.record_outcomes(decisions[::-1], y[::-1])
    assert monitor.history["error"].notna().tolist() == [True]
