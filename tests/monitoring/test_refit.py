"""A refit that cannot make things worse in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import mapie_scce as ms

from ..evidence.streams import month_name, record, rows, truth
from ..helpers import FirstColumn, Spy, first_is_positive
from ..text.conftest import Router, make_tickets

PAST = rows(800, 1000), truth(rows(800, 1000), 0.06, 1000)


@pytest.fixture
def spy():
    return Spy(first_is_positive)


@pytest.fixture
def monitor(spy):
    clf = ms.ConformalSelectiveClassifier(spy, confidence=FirstColumn(), random_state=0)
    return ms.Monitor(clf.fit(*PAST))


@pytest.fixture
def ledger(tmp_path):
    return ms.Ledger(tmp_path / "a.db")


def kinds(report):
    return [alarm.kind for alarm in report.alarms]


def test_it_declines_to_know_fewer_outcomes_at_no_query(monitor, ledger, spy):
    record(ledger, monitor.clf, 0, known=0.1)
    digest, n_asked = monitor.clf.digest_, spy.n_rows
    assert "fewer outcomes: 60, where the one in use knows 800" in repr(
        monitor.refit(ledger)
    )
    assert (monitor.clf.digest_, spy.n_rows, len(monitor.history)) == (digest, n_asked, 0)
    assert "1,400 rows. Of those, 860 have an outcome" in repr(monitor.refit(ledger, *PAST))
    assert monitor.clf.digest_ != digest
    assert monitor.refit(ledger, force=True).ok
    assert monitor.sync(ledger).ok


@pytest.mark.parametrize("remedy", ["void", "recalibrate", "force", "since"])
def test_it_declines_to_learn_from_a_column_alarm(monitor, ledger, remedy):
    record(ledger, monitor.clf, 0, shift=1)
    assert "column alarm" in repr(monitor.refit(ledger, *PAST))  # even before a sync
    assert "column" in kinds(monitor.sync(ledger))
    options = {}
    if remedy == "void":
        ledger.void(month_name(0), reason="a broken feed")
    elif remedy == "recalibrate":
        monitor.switch_to(monitor.recalibrated())
    elif remedy == "force":
        assert monitor.refit(ledger, *PAST, force=True).ok
    else:
        options = {"since": month_name(1)}
    assert monitor.refit(ledger, *PAST, **options).ok


def test_a_mended_feed_is_no_new_normal(monitor, ledger):
    first = monitor.clf
    record(ledger, first, 0, shift=1)
    record(ledger, first, 1)
    monitor.sync(ledger)
    monitor.switch_to(monitor.recalibrated())
    record(ledger, monitor.clf, 2, shift=1)
    monitor.sync(ledger)
    assert kinds(monitor.switch_to(first).refit(ledger, *PAST)) == ["refit", "refit"]


def test_voids_and_erasures_ask_for_a_refit_and_allow_it(monitor, ledger):
    X = record(ledger, monitor.clf, 0)
    record(ledger, monitor.clf, 1)
    assert monitor.refit(ledger, *PAST).ok
    record(ledger, monitor.clf, 2)
    ledger.void(month_name(2), reason="it was never learned from")
    assert monitor.sync(ledger).ok
    ledger.void(month_name(1), reason="a broken feed")
    ledger.forget(X.index[:3])
    assert kinds(monitor.sync(ledger)) == ["erasure", "void"]
    assert "1,397 have an outcome" in repr(monitor.refit(ledger, *PAST))
    assert monitor.sync(ledger).ok


@pytest.mark.parametrize("trusts", [False, True])
def test_verdicts_bound_no_error_unless_trusted(monitor, ledger, trusts):
    monitor = ms.Monitor(monitor.clf, trust_verdicts=trusts)
    X = record(ledger, monitor.clf, 0, known=0, size=3000)
    following = pd.DataFrame({"verdict": first_is_positive(X)}, X.index)
    ledger.add_verdicts(following, reviewer="desk")
    assert monitor.refit(ledger, *PAST).ok
    assert (monitor.clf.error_bound(missing_at_random=True) < 0.05) == trusts


def test_a_certificate_gets_only_batches_with_all_their_outcomes(monitor, ledger):
    record(ledger, monitor.clf, 0)
    record(ledger, monitor.clf, 1, known=0.5)
    clf = ms.RiskControlledClassifier(
        first_is_positive, max_error=0.2, confidence=FirstColumn()
    )
    assert "1,400 rows" in repr(monitor.refit(ledger, *PAST, clf=clf))
    assert not hasattr(clf, "digest_")


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("form", [np.asarray, pl.from_pandas, "wider", "text"])
def test_the_model_keeps_its_kind_of_table(ledger, form, has_past):
    spy = Spy(Router().predict if form == "text" else first_is_positive)
    past, new = (rows(200, k) for k in range(2))
    if form == "text":
        past, new = (make_tickets(200, k)[0] for k in range(2))
    elif form != "wider":
        past, new = form(past), form(new)
    confidence = None if form == "text" else FirstColumn()
    monitor = ms.Monitor(
        ms.ConformalSelectiveClassifier(spy, confidence=confidence).fit(past)
    )
    recorded = new.assign(extra=1) if form == "wider" else new
    ledger.record(recorded, monitor.clf.triage(new, batch="a"))
    assert monitor.refit(ledger, past if has_past else None).ok
    assert {(type(X), np.shape(X)[1:]) for X in spy.tables} == {
        (type(past), np.shape(past)[1:])
    }


def test_small_batches_get_their_share_of_spot_checks(monitor, ledger):
    n_checks = {None: 0, 4: 0}
    for seed in range(100):
        X = rows(10, seed)
        for capacity in n_checks:
            tonight = monitor.clf.triage(
                X, spot_checks=0.1, capacity=capacity, batch=str(seed)
            )
            n_checks[capacity] += tonight.decisions["spot_check"].sum()
        assert len(tonight.queue) == 4
        ledger.record(X, tonight)
        checked = tonight.decisions["spot_check"]
        ledger.add_outcomes(truth(X, 0.06, seed)[checked])
    assert n_checks[None] == pytest.approx(0.1 * 0.9 * 1000, rel=0.2)
    assert n_checks[4] == pytest.approx(100 * 6 / 9, rel=0.25)
    # Most batches have no check, and they are a part of the sample all the same.
    error = ledger.findings(max_error=0.3).query("promise == 'error'").iloc[0]
    assert error["low"] < 0.06 < error["high"] < 0.25


def test_earlier_labels_need_their_rows(monitor, ledger):
    with pytest.raises(ValueError, match="pass those as X too"):
        monitor.refit(ledger, y=PAST[1])


def test_it_declines_with_nothing_to_learn_from(monitor, ledger):
    report = monitor.refit(ledger, force=True)
    assert kinds(report) == ["refit"]
    assert "There is no batch" in report.alarms[0].text


def test_a_column_that_no_batch_has_is_named(monitor, ledger):
    record(ledger, monitor.clf, 0, size=50)
    wider = clone(monitor.clf).fit(PAST[0].assign(added=1.0), PAST[1])
    with pytest.raises(ValueError, match=r"No batch has the columns \['added'\]"):
        monitor.refit(ledger, clf=wider)


def test_it_declines_to_learn_a_confidence_from_no_labels(monitor, ledger):
    unlabelled = ms.Monitor(clone(monitor.clf).fit(PAST[0]))
    learning = clone(monitor.clf).set_params(confidence=ms.OutcomeConfidence())
    assert "there are none yet" in repr(unlabelled.refit(ledger, PAST[0], clf=learning))
