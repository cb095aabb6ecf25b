"""What the monitor makes of altered tables, late outcomes and calls out of order."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from benchmarks.reading import text_of

from ..evidence.streams import fitted, rows, truth
from ..helpers import FirstColumn, by_first_column, first_is_positive, noisy_rows, normal

X = rows(200, 0)
Y = truth(X, 0.06, 0)


@pytest.fixture
def monitor():
    return ms.Monitor(fitted(size=800))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("accepted", "must be True or False in every row"),
        ("batch", "Name every batch, or none"),
        ("confidence", "Pass the table unaltered"),
    ],
)
def test_decisions_with_gaps_are_refused(monitor, column, words):
    decisions = monitor.clf.decide(X).assign(batch="b")
    decisions[column] = decisions[column].astype(object).mask(X["x"] > 1)
    with pytest.raises(ValueError, match=words):
        monitor.update(X, decisions)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda monitor: monitor.sync("a.db"), TypeError, "Pass a Ledger.*'a.db'"),
        (lambda monitor: monitor.recalibrated(), ValueError, "Call update first"),
        (lambda monitor: monitor.switch_to(LogisticRegression()), TypeError, "selective"),
    ],
)
def test_a_wrong_call_says_what_to_do(monitor, call, error, words):
    with pytest.raises(error, match=words):
        call(monitor)


def test_adapting_needs_a_target_coverage():
    clf = ms.RiskControlledClassifier(
        first_is_positive, max_error=0.4, confidence=FirstColumn(), random_state=0
    )
    with pytest.raises(ValueError, match="RiskControlledClassifier has none"):
        ms.Monitor(clf.fit(*noisy_rows()), adapt=True)


def test_the_repr_counts_the_batches(monitor):
    for name in "ab":
        monitor.update(X, monitor.clf.decide(X).assign(batch=name))
    assert repr(monitor) == "Monitor(ConformalSelectiveClassifier, 2 batches)"


def test_outcomes_under_other_ids_are_refused_and_numbered_ones_go_by_order(monitor):
    decisions = monitor.clf.decide(X).assign(batch="b")
    with pytest.raises(ValueError, match="different indexes"):
        monitor.record_outcomes(decisions, Y.add_prefix("other"))
    monitor.record_outcomes(decisions, Y.reset_index(drop=True))
    error = (decisions["prediction"] != Y)[decisions["accepted"]].mean()
    assert monitor.history["error"].tolist() == pytest.approx([error])


def test_fewer_outcomes_than_last_time_are_ignored(monitor):
    decisions = monitor.clf.decide(X).assign(batch="b")
    monitor.record_outcomes(decisions, Y)
    before = monitor.history
    with pytest.warns(UserWarning, match="were known last time"):
        monitor.record_outcomes(decisions, (1 - Y).mask(X["other"] > 0))
    assert monitor.history.equals(before)


def test_rows_that_were_triaged_anew_are_counted_as_last_decided(monitor):
    decisions = monitor.clf.decide(X).assign(batch="b")
    monitor.record_outcomes(decisions, Y)
    is_right = decisions["prediction"] == Y
    monitor.record_outcomes(decisions.assign(accepted=decisions["accepted"] & is_right), Y)
    assert monitor.history["error"].tolist() == [0]


def test_late_outcomes_name_the_later_batch_that_they_put_in_alarm():
    monitor = ms.Monitor(fitted(None, size=800))
    first, second = rows(400, 1), rows(400, 2)
    early = monitor.clf.decide(first).assign(batch="2027-01-01")
    late = monitor.clf.decide(second).assign(batch="2027-02-01")
    assert monitor.record_outcomes(late, truth(second, 0.3, 2)).ok  # there is no limit yet
    report = monitor.record_outcomes(early, truth(first, 0.03, 1))
    assert report.heading == "Outcomes of batch 2027-01-01"
    assert report.alarms[0].text.startswith("Outcomes of batch 2027-02-01: ")


def test_late_outcomes_are_held_to_the_classifier_that_decided(monitor):
    old = monitor.clf
    decisions = old.decide(X).assign(batch="b", classifier=old.digest_)
    expected = ms.Monitor(old).record_outcomes(decisions, Y)
    monitor.switch_to(fitted(0.2, size=800))
    assert monitor.record_outcomes(decisions, Y).notes == expected.notes


def test_a_voided_batch_leaves_the_history_though_it_came_by_update(monitor, tmp_path):
    ledger, tonight = ms.Ledger(tmp_path / "a.db"), monitor.clf.triage(X, batch="b")
    monitor.update(X, tonight.decisions)
    ledger.record(X, tonight)
    ledger.void("b", reason="bad feed")
    assert "no longer counts" in repr(monitor.sync(ledger))
    assert monitor.history.empty


def test_the_page_words_only_some_of_many_moved_columns():
    clf = by_first_column(first_is_positive).fit(normal(800, 9))
    monitor, moved = ms.Monitor(clf), normal(200, 9, seed=1) + 3 * (np.arange(9) > 0)
    assert len(monitor.update(moved, clf.decide(moved)).alarms) == 8
    assert "2 more columns have moved." in text_of(monitor.to_html())


def test_the_page_says_that_an_alarm_was_under_an_earlier_classifier(monitor):
    moved = X.assign(other=X["other"] + 3)
    monitor.update(moved, monitor.clf.decide(moved))
    monitor.switch_to(fitted(seed=5, size=800))
    assert "That was under an earlier classifier" in text_of(monitor.to_html())


def test_the_columns_of_a_sparse_table_are_said_to_be_unchecked():
    X, y = noisy_rows()
    X = sparse.csr_matrix(X)
    clf = ms.ConformalSelectiveClassifier(
        LogisticRegression(), confidence=ms.SoftmaxResponse(), random_state=0
    ).fit(X, y)
    monitor = ms.Monitor(clf)
    for batch in X[:200], X[200:]:
        report = monitor.update(batch, clf.decide(batch))
        assert "The columns were not checked. Fit again, on a dense table." in report.notes
