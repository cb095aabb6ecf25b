"""One ledger across refits, bad nights, disputes and new labels."""

import contextlib
import itertools

import pandas as pd
import pytest
import sqlalchemy as sa
from pandas.testing import assert_frame_equal

import mapie_scce as ms

from ..helpers import approve, estimating, loans
from .nights import any_table_triage, night, recorded, verdicts

FIRST, SECOND = "2027-03-01", "2027-03-02"


def contents(ledger):
    with ledger._database.reading() as connection:
        names = sa.inspect(connection).get_table_names()
        return {
            n: sorted(connection.exec_driver_sql(f"SELECT * FROM {n}"), key=str)
            for n in names
        }


@contextlib.contextmanager
def failing_after(n_writes):
    writes = itertools.count()

    def fail(connection, cursor, statement, *rest):
        if statement.startswith(("INSERT", "UPDATE")) and next(writes) == n_writes:
            raise OSError("disk full")

    sa.event.listen(sa.Engine, "after_cursor_execute", fail)
    try:
        yield
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", fail)


CALLS = {
    "void": lambda ledger: ledger.void(FIRST, reason="cents"),
    "labels": lambda ledger: ledger.add_labels(["fraud"]),
    "final": lambda ledger: ledger.add_verdicts(verdicts("01001,bad,,,lead,"), final=True),
    "skip": lambda ledger: ledger.add_outcomes(
        pd.Series({"01001": "bad", "nobody": "bad"}), unmatched="skip"
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_stores_all_or_nothing_and_only_once(storage, clf, call):
    ledger = recorded(storage, clf, 1)
    before = contents(ledger)
    for n_writes in itertools.count():
        with failing_after(n_writes), contextlib.suppress(OSError):
            call(ledger)
            break
        assert contents(ledger) == before
    assert n_writes > 1
    once = contents(ledger)
    call(ledger)
    assert contents(ledger) == once != before


def test_a_voided_night_is_run_again(storage, clf):
    ledger, monitor, X = recorded(storage, clf, 1), ms.Monitor(clf), night(2)[0]
    faulty = X.assign(income=100 * X["income"])
    ledger.record(faulty, clf.triage(faulty, batch=SECOND))
    assert not monitor.sync(ledger).ok
    ledger.void(SECOND, reason="incomes came in cents")
    ledger.record(X, clf.triage(X, batch=SECOND))
    assert monitor.sync(ledger).ok
    assert monitor.history["ok"].tolist() == [True, True]
    assert_frame_equal(ledger.training_data(since=SECOND)[0], X)
    assert ledger.lookup("02000")["event"].tolist() == ["decision", "void", "decision"]
    assert_frame_equal(ledger.inputs("02000"), pd.concat([faulty[:1], X[:1]]))


def test_reviewers_and_their_disputes(storage, clf):
    ledger = recorded(storage, clf, 1)
    ledger.add_verdicts(verdicts("01001,bad,,,a,", "01001,good,,,b,", "01002,bad,,,a,"))
    ledger.add_outcomes(pd.Series({"01001": "good", "01002": "bad"}))
    assert ledger.to_frame().loc["01001", "disputed"]
    table = ledger.reviewers()[["verdicts", "agreement", "accuracy"]]
    assert table.T.to_dict("list") == {"a": [2, 0, 0.5], "b": [1, 0, 1]}
    ledger.add_verdicts(verdicts("01001,good,,,lead,"), final=True)
    assert ledger.to_frame().loc["01001", ["verdict", "disputed"]].tolist() == [
        "good",
        False,
    ]


def test_a_reviewer_has_no_accuracy_while_one_verdict_has_no_outcomes(storage, clf):
    ledger, y = recorded(storage, clf, 1), night(1)[1]
    said = y.where(y.index < "01100", "bad")  # refuses many good applicants
    ledger.add_verdicts(said.to_frame("verdict"), reviewer="a")
    ledger.add_outcomes(y[said == "good"])
    assert ledger.reviewers()[["accuracy", "model_accuracy"]].isna().all(axis=None)
    ledger.add_outcomes(y)
    assert ledger.reviewers()["accuracy"].item() == (said == y).mean()


def test_a_verdict_on_a_forgotten_id_goes_to_no_look_alike(storage):
    X = pd.DataFrame({"x": range(100)}, ["007", "7", *map(str, range(102, 200))])
    ledger, triage = ms.Ledger(storage), any_table_triage(X)
    assert {"007", "7"} <= set(triage.queue.to_frame().index)
    ledger.record(X, triage)
    ledger.forget(["007"])
    with pytest.raises(ValueError, match="forgotten"):
        ledger.add_verdicts(verdicts("007,True,,b,a,"))


def test_a_feed_with_strangers_repeats_and_a_new_label(storage, clf):
    ledger, X = recorded(storage, clf, 1), night(1)[0][:5]
    ledger.record(X, clf.triage(X, batch=SECOND))
    feed = pd.Series({"01000": "bad", "01007": "fraud", "01008": "bad", "nobody": "bad"})
    assert ledger.add_outcomes(feed, unmatched="skip")["cause"].nunique() == 3
    ledger.add_labels(["fraud"])
    ledger.add_outcomes(feed[:2].to_frame("outcome").assign(batch=[SECOND, FIRST]))
    assert ledger.to_frame()["outcome"].dropna().tolist() == ["fraud", "bad", "bad"]


def test_columns_come_and_are_renamed_but_not_altered(storage, clf):
    ledger, X = recorded(storage, clf, 1), night(2)[0]
    tonight = clf.triage(X, batch=SECOND)
    with pytest.raises(ValueError, match="triage"):
        ledger.record(X.assign(age=X["age"] + 1), tonight)
    ledger.record(X.assign(channel="web"), tonight)
    assert ms.Monitor(clf).sync(ledger).ok
    with pytest.warns(UserWarning, match="channel"):
        rows, _ = ledger.training_data(rename={"debt": "owed"})
    assert rows["owed"].count() == 2 * rows["channel"].count() == 400


def test_a_customer_is_forgotten_by_a_level(storage, clf):
    X, ledger = night(1)[0], ms.Ledger(storage)
    X.index = pd.MultiIndex.from_product([range(100), [1, 2]], names=["customer", "loan"])
    ledger.record(X, clf.triage(X, batch=FIRST))
    ledger.forget([7], level="customer")
    assert ledger.training_data()[0].index.equals(X.index.drop(7))


def test_a_night_that_adapted_the_threshold_can_be_run_twice(storage, clf):
    ledger, monitor, X = ms.Ledger(storage), ms.Monitor(clf, adapt=True), night(1)[0]
    for _ in range(2):
        ledger.record(X, monitor.clf.triage(X, batch=FIRST))
        monitor.sync(ledger)
    assert len(monitor.history) == 1


def test_a_decision_is_reproduced_after_the_vendor_has_retired(tmp_path):
    def retired(X):
        raise RuntimeError("gone")

    live, cached = (ms.RemoteModel(f, cache=tmp_path / "v.db") for f in (approve, retired))
    clf = ms.ConformalSelectiveClassifier(live, confidence=estimating(fit_queries=600))
    ledger = recorded(tmp_path / "l.db", clf.fit(loans(600)[0]), 1)
    old = clf.with_model(None).with_model(cached)
    for row, reason in ledger.to_frame().query("not accepted")["reason"].items():
        assert old.explain(ledger.inputs(row))[0].text == reason
