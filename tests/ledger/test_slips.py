"""What a ledger makes of wrong arguments, repeats and IDs that it lacks."""

import pandas as pd
import pytest

import mapie_scce as ms

from ..helpers import FirstColumn
from .nights import any_table_triage, verdicts

X = pd.DataFrame({"x": [0.1, 0.2, 0.4, 0.6, 0.8, 0.9], "z": 1.0}, list("abcdef"))


def record(ledger, X, batch):
    ledger.record(X, any_table_triage(X, batch))


@pytest.fixture
def ledger(tmp_path):
    ledger = ms.Ledger(tmp_path / "a.db")
    record(ledger, X, "2027-03-01")
    return ledger


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda book: book.record(X, X), TypeError, "triage returned; got a DataFrame"),
        (lambda book: book.void("2027-03-01", reason=" "), ValueError, "says why"),
        (lambda book: book.void("monday", reason="bad"), ValueError, "'monday'"),
        (lambda book: book.to_frame(since="monday"), ValueError, "since must be a date"),
        (lambda book: book.forget("a", level="id"), ValueError, "have the level 'id'"),
        (lambda book: book.training_data(since="2028"), ValueError, "no batch since 2028"),
        (lambda book: book.findings("2025", "2026"), ValueError, "2025 and until 2026"),
        (lambda book: book.training_data(rename={"q": "x"}), ValueError, "no batch has"),
        (lambda book: book.training_data(rename={"z": "x"}), ValueError, "the same name"),
    ],
)
def test_a_wrong_argument_is_refused_and_changes_nothing(ledger, call, error, words):
    before = ledger.to_frame()
    with pytest.raises(error, match=words):
        call(ledger)
    assert ledger.to_frame().equals(before)


@pytest.mark.parametrize(
    ("y", "error", "words"),
    [
        ([True] * 6, TypeError, "index is the IDs.*got a list"),
        (pd.DataFrame({"paid": True, "note": ""}, ["a"]), ValueError, "column 'outcome'"),
        (pd.DataFrame({"Outcome": 1, "outcome": 0}, ["a"]), ValueError, "repeats the col"),
        (pd.Series([True, False], ["a", "a"]), ValueError, "ID 'a' two outcomes"),
    ],
)
def test_unclear_outcomes_are_not_stored(ledger, y, error, words):
    with pytest.raises(error, match=words):
        ledger.add_outcomes(y)
    assert ledger.to_frame()["outcome"].isna().all()


def test_an_outcome_of_a_voided_batch_is_refused(ledger):
    ledger.void("2027-03-01", reason="bad feed")
    with pytest.raises(ValueError, match="voided"):
        ledger.add_outcomes(pd.Series({"a": True}))


def test_voiding_again_for_the_same_reason_spares_the_rerun(ledger):
    ledger.void("2027-03-01", reason="bad feed")
    record(ledger, X.assign(z=2.0), "2027-03-01")
    with pytest.warns(UserWarning, match="its rerun stands"):
        ledger.void("2027-03-01", reason="bad feed")
    assert ledger.training_data()[0]["z"].tolist() == [2] * 6


def test_an_empty_batch_is_not_stored(ledger):
    clf = ms.PercentileSelectiveClassifier(
        lambda X: X["x"] > 0.5, confidence=FirstColumn(), random_state=0
    )
    ledger.record(X[:0], clf.fit(X).triage(X[:0], batch="2027-03-02"))
    record(ledger, X, "2027-03-02")  # the name is still free
    assert len(ledger.to_frame()) == 12


def test_an_unknown_id_has_no_inputs(ledger):
    assert ledger.inputs("nobody").empty


def test_forgetting_warns_of_unknown_ids_and_erases_the_others(ledger):
    with pytest.warns(UserWarning, match=r"not hold 1 of these IDs, such as \['nobody'\]"):
        ledger.forget(["a", "nobody"])
    assert ledger.training_data()[0].index.tolist() == list("bcdef")


def test_an_id_that_became_a_float_is_still_found(ledger):
    record(ledger, X.set_axis(range(100, 106)), "2027-03-02")
    assert ledger.inputs(103.0)["x"].tolist() == [0.6]


def test_a_category_stays_one_when_its_levels_change(tmp_path):
    ledger = ms.Ledger(tmp_path / "a.db")
    for level in "north", "south":
        record(ledger, X.assign(z=pd.Categorical([level] * 6)), level)
    joined = ledger.training_data()[0]["z"]
    assert joined.cat.categories.tolist() == ["north", "south"]
    assert joined.tolist() == ["north"] * 6 + ["south"] * 6


def test_of_a_reviewers_undated_lines_on_a_row_only_the_last_is_stored(ledger):
    ledger.add_verdicts(verdicts("a,True,,,Ana,", "a,False,,,Ana,"))
    assert ledger.lookup("a").query("event == 'verdict'")["label"].tolist() == [False]


def test_a_verdict_on_an_id_of_two_batches_must_name_one(ledger):
    record(ledger, X, "2027-03-02")
    with pytest.raises(ValueError, match="'a' is in 2 batches"):
        ledger.add_verdicts(verdicts("a,True,,,Ana,"))
