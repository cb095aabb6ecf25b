"""What the audit refuses, and what it says of reviewers and protected columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from benchmarks.reading import text_of
from mapie_scce.display import audit_report

from ..evidence.streams import fitted, record, rows, truth
from ..helpers import by_first_column, first_is_positive

pytestmark = pytest.mark.usefixtures("close_figures")

X = rows(200, 0)
Y = truth(X, 0.06, 0)


@pytest.fixture(scope="module")
def rule():
    return fitted(size=800)


@pytest.fixture
def ledger(tmp_path):
    return ms.Ledger(tmp_path / "a.db")


def audit(clf, X=X, y=Y, **columns):
    """Audit decisions on record, with these columns added or replaced."""
    return text_of(audit_report(clf, X, y, decisions=clf.decide(X).assign(**columns)))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda _: audit_report(LogisticRegression(), X, Y), TypeError, "a selective"),
        (lambda clf: audit_report(clf, X), TypeError, "Pass either X and y"),
        (lambda clf: audit_report(clf, X, Y, since="2027"), TypeError, "Pass either"),
        (lambda clf: audit_report(clf, X, Y, decisions=X), ValueError, "lacks the columns"),
        (
            lambda clf: audit_report(clf, X, Y, decisions=clf.decide(X[::-1])),
            ValueError,
            "the rows of X, in their order",
        ),
    ],
)
def test_wrong_arguments_are_refused(rule, call, error, words):
    with pytest.raises(error, match=words):
        call(rule)


@pytest.mark.parametrize(
    ("groups", "error", "words"),
    [
        (["a", "b"], TypeError, "indexed by ID"),
        (pd.Series(["a", "b"], ["0/1", "0/1"]), ValueError, "has an ID twice"),
    ],
)
def test_a_ledgers_groups_go_by_id(rule, ledger, groups, error, words):
    record(ledger, rule, 0, size=20)
    with pytest.raises(error, match=words):
        audit_report(rule, ledger=ledger, groups=groups)


def test_a_long_ledger_is_sampled_for_its_values_and_counted_whole(
    rule, ledger, monkeypatch
):
    monkeypatch.setattr("mapie_scce.display._audited._MAX_SAMPLED", 40)
    for month in range(3):
        record(ledger, rule, month, size=50)
    page = text_of(audit_report(rule, ledger=ledger))
    assert "150 rows in 3 batches" in page
    assert "among 40 rows" in page


def test_an_empty_queue_is_said_to_be_empty(rule):
    assert "No row was sent to review." in audit(rule, accepted=True)


def test_another_classifiers_batch_has_no_promise_on_record(rule):
    page = audit(rule, batch="monday", classifier="0123456789ab")
    assert "No promise is on record for batch monday." in page


def test_reviewers_are_measured_against_outcomes(rule, ledger):
    tonight = rule.triage(X, capacity=10, batch="b")
    queued = tonight.decisions.query("not accepted")["prediction"]
    wrong = np.array([1, 1, 1, 0, 0, 0, 0, 0])
    overruled = np.array([1, 1, 0, 1, 0, 0, 0, 0, 0, 0])
    ledger.record(X, tonight)
    ledger.add_outcomes(queued[:8] ^ wrong)
    ledger.add_verdicts((queued ^ overruled).to_frame("verdict"), reviewer="Ana")
    page = text_of(audit_report(rule, ledger=ledger))
    assert "mended 2 of the model's 3 errors, and made 1 new ones" in page
    assert "Their other 2 verdicts have no outcome" in page


def test_a_rise_in_overruled_spot_checks_is_a_doubt(rule, ledger):
    for month, n_overruled in enumerate([5, 100]):
        batch = rows(400, month)
        tonight = rule.triage(batch, spot_checks=200, batch=f"2027-0{month + 1}-01")
        checked = tonight.decisions.query("spot_check")["prediction"]
        verdicts = checked ^ (np.arange(200) < n_overruled).astype(int)
        ledger.record(batch, tonight)
        ledger.add_verdicts(verdicts.to_frame("verdict"), reviewer="Ana")
    page = text_of(audit_report(rule, ledger=ledger))
    assert "Up to batch 2027-02-01, reviewers overruled 100 of 200 spot checks" in page


def test_a_group_too_small_to_compare_raises_no_doubt(rule):
    groups = pd.Series(["few"] * 3 + ["many"] * 197, X.index, name="branch")
    page = text_of(audit_report(rule, X, Y, groups, decisions=rule.decide(X)))
    assert "branch" in page
    assert "By branch:" not in page


def test_a_ledger_that_lacks_the_classifiers_columns_is_audited_without_shifts(
    rule, ledger
):
    record(ledger, rule, 0, size=50, shift=3)
    wider = by_first_column(first_is_positive).fit(X.assign(added=1.0))
    page = text_of(audit_report(wider, ledger=ledger))
    assert "50 rows" in page
    assert "have shifted" not in page


def with_sex(X):
    return X.assign(sex=(X["other"] > 0).astype(int)).drop(columns="other")


@pytest.mark.filterwarnings("ignore:FirstColumn gets the protected")
@pytest.mark.parametrize(
    ("by", "words"),
    [
        ("sex", "each of its groups has its own threshold"),
        (lambda X: X["x"] > 0, "set by a function of the rows, which may read it"),
        (None, "may read it when choosing rows for review"),
    ],
)
def test_the_use_of_a_protected_column_is_disclosed(by, words):
    clf = by_first_column(first_is_positive, by=by, protected=["sex"])
    assert words in audit(clf.fit(with_sex(rows(800, 1))), with_sex(X))


@pytest.mark.filterwarnings("ignore:FirstColumn gets the protected")
def test_a_refusal_of_swapped_rows_is_disclosed_and_an_outage_is_raised():
    real, errors = with_sex(X), []

    def model(table):
        if errors and len(table.merge(real)) < len(table):
            raise errors[0]
        return first_is_positive(table)

    clf = by_first_column(model, protected=["sex"]).fit(with_sex(rows(800, 1)))
    errors[:] = [ValueError("no such person")]
    assert "could not be tested" in audit(clf, real)
    errors[:] = [ConnectionError("the vendor is down")]
    with pytest.raises(ConnectionError, match="the vendor is down"):
        audit(clf, real)
