"""Promises on one class or prediction, and breaches too slow for an alarm."""

import re

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from benchmarks.reading import text_of
from mapie_scce.display import audit_report

from ..helpers import FirstColumn, first_is_positive
from .streams import fitted, record, rows, truth

pytestmark = pytest.mark.usefixtures("close_figures")


def capped(**caps):
    X = rows(1600, 1000)
    clf = ms.RiskControlledClassifier(
        first_is_positive, confidence=FirstColumn(), random_state=0, **caps
    )
    return clf.fit(X, truth(X, 0.01, 1000))


@pytest.fixture
def ledger(tmp_path):
    return ms.Ledger(tmp_path / "a.db")


def steady_audit(clf, **options):
    """Audit ten days, on each of which 25 of 200 answers miss the true class 1."""
    X = pd.DataFrame({"x": np.where(np.arange(2000) % 8, 2.0, -2.0), "other": 0.0})
    days = np.repeat([f"2027-01-{day}" for day in range(10, 20)], 200)
    decisions = clf.decide(X).assign(batch=days)
    return text_of(audit_report(clf, X, np.ones(2000, int), decisions=decisions, **options))


def test_a_slight_but_steady_excess_of_errors_is_a_breach():
    page = steady_audit(fitted(size=800), max_error=0.1)
    assert "In 2027-01, the error among the answers is 12.5%" in page


def test_a_slight_but_steady_excess_of_missed_rows_is_a_breach():
    page = steady_audit(capped(max_missed={1: 0.1}))
    assert re.search(r"In 2027-01, the share missed of the [^.]* is 12\.5%", page)


def test_a_cap_on_missed_rows_is_unclear_without_outcomes_and_binds_no_successor(ledger):
    record(ledger, capped(max_missed={1: 0.1}), 0, size=100, known=0.1)
    record(ledger, fitted(size=800), 1, size=100, known=0.1)
    missed = ledger.findings().query("promise == 'missed'")
    assert missed["month"].dropna().tolist() == ["2027-01"]
    assert set(missed["state"]) == {"unclear"}


def test_a_predictions_cap_stands_beside_the_users_limit(ledger):
    record(ledger, capped(max_error={1: 0.1}), 0, 0.25, size=400)
    errors = ledger.findings(max_error=0.4).query("promise == 'error' and month.isna()")
    found = errors[["group", "limit", "state"]].dropna(subset="limit").to_numpy().tolist()
    assert found == [[None, 0.4, "held"], [1, 0.1, "broken"]]


def test_a_prediction_that_calibration_never_saw_has_no_bound_of_its_own(ledger):
    X = rows(800, 1000, shift=6)
    clf = ms.ConformalSelectiveClassifier(
        first_is_positive, confidence=FirstColumn(), random_state=0
    ).fit(X, truth(X, 0.06, 1000))
    record(ledger, clf, 0, size=50, shift=-7)
    errors = ledger.findings().query("promise == 'error' and group == 0")
    assert errors["limit"].isna().tolist() == [True, True]


def test_a_coverage_by_prediction_is_judged_for_each(ledger):
    clf = fitted(size=800, by="prediction")
    decisions = clf.decide(record(ledger, clf, 0, size=200))
    found = ledger.findings().query("promise == 'coverage' and month.isna()")
    assert found.dropna(subset="group").set_index("group")["value"].to_dict() == (
        pytest.approx(decisions.groupby("prediction")["accepted"].mean().to_dict())
    )


@pytest.mark.parametrize(("later_error", "has_floor"), [(0.06, False), (0.6, True)])
def test_late_outcomes_hide_neither_the_earlier_error_nor_known_later_ones(
    ledger, later_error, has_floor
):
    clf = fitted(size=800)
    record(ledger, clf, 0)
    record(ledger, clf, 1, later_error, size=1200, known=0.4)
    answers = ledger.to_frame().query("accepted")
    is_wrong = answers["outcome"].notna() & (answers["prediction"] != answers["outcome"])
    january = is_wrong[answers["batch"] == "2027-01-01"].mean()
    report = str(ms.Monitor(clf).sync(ledger))
    assert (
        f"Up to the end of 2027-01, the error among the answers is {january:.1%}" in report
    )
    assert (
        f"Counting them too, it is at least {is_wrong.mean():.1%}" in report
    ) == has_floor
