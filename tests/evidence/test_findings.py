"""The monitor, the audit and the ledger's findings tell one story."""

import shutil

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import first_is_positive
from .streams import fitted, headline, month_name, record, rows, truth


@pytest.fixture
def ledger(tmp_path):
    return ms.Ledger(tmp_path / "ledger.db")


@pytest.fixture(scope="module")
def clf():
    return fitted()


def broken_months(ledger, promise="error", **options):
    found = ledger.findings(**options).query("state == 'broken' and promise == @promise")
    return sorted(set(found["month"].dropna()))


def kinds(report):
    return [alarm.kind for alarm in report.alarms]


def test_an_honest_year_is_green_on_both_pages(ledger, clf):
    for month in range(6):
        record(ledger, clf, month)
    monitor = ms.Monitor(clf)
    assert monitor.sync(ledger).ok
    assert headline(audit_report(clf, ledger=ledger)) == ("held", "Every promise held.")
    assert headline(monitor.to_html())[0] == "held"
    whole = ledger.findings().query("month.isna() and group.isna()").set_index("promise")
    assert whole["state"].to_dict() == {"coverage": "held", "error": "held"}
    assert whole["limit"].tolist() == [0.85, clf.error_bound()]
    assert whole.loc["coverage", "value"] == pytest.approx(
        ledger.to_frame()["accepted"].mean()
    )


def test_one_bad_month_is_named_on_both_pages(ledger, clf):
    for month in range(10):
        record(ledger, clf, month, 0.19 if month == 9 else 0.06)
    monitor = ms.Monitor(clf)
    assert kinds(monitor.sync(ledger)) == ["error"]
    assert broken_months(ledger) == broken_months(ledger, since="2027-10") == ["2027-10"]
    assert broken_months(ledger, until="2027-09") == []
    page = audit_report(clf, ledger=ledger)
    assert headline(page)[1].startswith(
        "A promise is broken: the limit on wrong answers, in 2027-10."
    )
    assert all(
        "In batch 2027-10-01, the error" in html for html in (page, monitor.to_html())
    )


def test_a_bad_night_is_found_in_a_month_that_holds(ledger, clf):
    for day in range(1, 16):
        record(
            ledger, clf, day, 0.28 if day == 9 else 0.05, size=300, name=f"2027-01-{day:02}"
        )
    assert kinds(ms.Monitor(clf).sync(ledger)) == ["error"]
    month = ledger.findings().query("month.notna() and group.isna() and promise == 'error'")
    assert (month["value"].item() < month["limit"].item(), month["state"].item()) == (
        True,
        "broken",
    )


@pytest.mark.parametrize(("known", "n_whole"), [(0.4, 6), (0, 1)])
def test_missing_outcomes_are_never_green(ledger, clf, known, n_whole):
    for month in range(12):
        is_whole = month < n_whole
        record(
            ledger,
            clf,
            month,
            0.05 if is_whole else 0.15,
            known=1 if is_whole else known,
            size=300,
        )
    monitor = ms.Monitor(clf)
    monitor.sync(ledger)
    for page in audit_report(clf, ledger=ledger), monitor.to_html():
        assert headline(page)[0] != "held"
    assert (
        f"Outcomes reach to the end of 2027-{n_whole:02}" in headline(monitor.to_html())[1]
    )


def test_late_outcomes_and_stragglers_leave_a_useful_page(ledger, clf):
    for month, known in enumerate([0.99] * 9 + [0.6, 0.3, 0]):
        record(ledger, clf, month, known=known)
    assert headline(audit_report(clf, ledger=ledger)) == (
        "held",
        "Every promise held, as far as the outcomes reach: to the end of 2027-09.",
    )


@pytest.mark.parametrize(
    ("first", "second"), [(0.06, None), (0.06, 0.2), (None, None), (None, 0.2)]
)
def test_a_refit_cannot_raise_the_limit(ledger, first, second):
    monitor = ms.Monitor(fitted(first))
    for month in range(2):
        record(ledger, monitor.clf, month)
    assert monitor.sync(ledger).ok
    record(ledger, monitor.switch_to(fitted(second, seed=2000)).clf, 2, 0.2)
    whose = "the first classifier's bound" if first else "set by the first batches"
    assert whose in monitor.sync(ledger).alarms[0].text
    page = audit_report(monitor.clf, ledger=ledger, since="2027-03")
    assert whose in page.replace("&#39;", "'")
    assert broken_months(ledger) == ["2027-03"]
    assert broken_months(ledger, max_error=0.25) == []
    assert "classifier changed with batch 2027-03-01" in audit_report(
        monitor.clf, ledger=ledger
    )


def test_max_error_covers_the_answers_that_a_capacity_forced(ledger, clf):
    for month in range(4):
        record(ledger, clf, month, capacity=5)
    assert ms.Monitor(clf).sync(ledger).ok
    assert "error" in kinds(ms.Monitor(clf, max_error=0.08).sync(ledger))
    assert headline(audit_report(clf, ledger=ledger, max_error=0.08))[0] == "broken"


def test_one_classifier_of_three_breaks_its_coverage(ledger):
    for month in range(3):
        clf, X = fitted(seed=1000 + month, size=40_000), rows(6000, month)
        X["x"] *= 0.82 if month == 2 else 1
        ledger.record(X, clf.triage(X, batch=month_name(month), capacity=1))
    assert broken_months(ledger, "coverage") == ["2027-03"]


@pytest.mark.parametrize("by", ["side", lambda X: X["side"]])
def test_an_earlier_classifiers_promise_by_group_is_judged(ledger, clf, by):
    def sided(size, seed):
        return rows(size, seed).assign(side=np.where(np.arange(size) % 10, "left", "right"))

    january, X = fitted(by=None).set_params(by=by).fit(sided(12_000, 1000)), sided(2000, 0)
    X.loc[X["side"] == "right", "x"] *= 0.4
    ledger.record(X, january.triage(X, batch="2027-01-01", capacity=1))
    record(ledger, clf, 1)
    groups = ledger.findings().query("state == 'broken'")["group"].dropna().unique()
    assert len(groups) == 1
    assert groups[0] == "right" or callable(by)
    assert "in 2027-01" in headline(audit_report(clf, ledger=ledger))[1]


@pytest.mark.parametrize("month", [2, 5])
def test_a_shift_is_dated_whichever_classifier_is_passed(ledger, clf, month):
    for number in range(6):
        record(ledger, clf, number, shift=[0, 0.8 * (number >= month)])
    for passed in clf, fitted(seed=2000):
        page = audit_report(passed, ledger=ledger)
        assert f"shifted, in other (in 2027-0{month + 1})" in headline(page)[1]
        assert "its typical value went from about" in page
        assert "moved again" not in page


def test_a_random_queue_is_called_so_at_the_top():
    def noisy(X):
        return first_is_positive(X) ^ (np.random.default_rng(len(X)).random(len(X)) < 0.2)

    X, known = rows(5000, 1), rows(4000, 2)
    with pytest.warns(UserWarning, match="little better than a random one"):
        clf = fitted().fit(known, noisy(known))
    assert "no better than a random one" in headline(audit_report(clf, X, noisy(X)))[1]
    assert "random one" not in headline(audit_report(clf, X, truth(X, 0.06, 1)))[1]


def test_what_review_bought_is_within_what_is_possible(clf):
    X = rows(4000, 1)
    y, decisions = truth(X, 0.06, 1), clf.decide(X)
    page = audit_report(clf, X, y.where(decisions["prediction"] == 1), decisions=decisions)
    n_known = ((y == 0) & (decisions["prediction"] == 1) & ~decisions["accepted"]).sum()
    assert f"It is known to have held {n_known}." in page
    assert "wrongful ones can never be counted" in page
    assert "of the answers could not be searched" in page


def test_the_summary_names_the_group_that_fares_worst(clf):
    X = rows(6000, 1)
    race = np.resize(["white"] * 16 + ["asian"] * 3 + ["black"], 6000)
    X["x"] += pd.Series(race, X.index).map({"white": 0, "asian": 0.5, "black": -1.2})
    page = audit_report(clf, X, truth(X, 0.06, 1), pd.Series(race, X.index, name="race"))
    assert 'of the group "black", against' in headline(page)[1]


def test_a_batch_is_dated_by_a_year_and_a_month_or_else_by_its_record(ledger, clf):
    names = ["998", "999", "1000", "1001", "run 2020/3/4", "20200305"]
    for number, name in enumerate(names):
        record(ledger, clf, number, size=5, name=name)
    ledger.void("999", reason="a broken feed")
    record(ledger, clf, 9, size=5, name="999")

    def since(start):
        return ledger.to_frame(since=start)["batch"].unique().tolist()

    assert since("1000") == ["1000", "1001", "999"]
    assert since("999") == ["999"]
    assert since("2020-03-05") == ["998", "1000", "1001", "20200305", "999"]
    assert "30 rows in 6 batches, run 2020/3/4 to 999" in audit_report(
        clf, ledger=ledger, until="999"
    )


def test_the_latest_batch_is_the_latest_by_date(ledger, clf):
    for month in 1, 2, 3, 0:
        record(ledger, clf, month, shift=[0, 2 * (month > 0)])
    monitor = ms.Monitor(clf)
    monitor.sync(ledger)
    assert (
        "The column other has moved, since batch 2027-02-01"
        in headline(monitor.to_html())[1]
    )


def test_a_restored_ledger_and_a_second_one_are_checked(ledger, clf, tmp_path):
    monitor = ms.Monitor(clf)
    record(ledger, clf, 0)
    shutil.copy(tmp_path / "ledger.db", tmp_path / "backup.db")
    for month in 1, 2:
        record(ledger, clf, month)
    assert monitor.sync(ledger).ok
    restored, second = (ms.Ledger(tmp_path / name) for name in ("backup.db", "second.db"))
    record(restored, clf, 1, shift=[0, 2])
    assert sorted(kinds(monitor.sync(restored))) == ["column", "unchecked", "unchecked"]
    record(second, clf, 0, shift=[0, 2])
    assert kinds(monitor.sync(second)) == ["column"]
    assert monitor.history["ok"].tolist() == [True, False, False]


def test_another_classifiers_batch_is_never_ok(ledger, clf):
    monitor, challenger = ms.Monitor(clf), fitted(seed=2000)
    record(ledger, clf, 0)
    record(ledger, challenger, 1)
    assert kinds(monitor.sync(ledger)) == ["unchecked"]
    record(ledger, clf, 2)  # production has kept the old one
    assert kinds(monitor.switch_to(challenger).sync(ledger)) == ["unchecked"]
    assert monitor.history["ok"].tolist() == [True, False, False]
