"""Outcomes and verdicts reach the right people, and can be corrected."""

import io

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms

from ..helpers import by_first_column, first_is_positive, normal
from .nights import any_table_triage, night, recorded


def numbered(path, ids, name=None):
    X = pd.DataFrame({"x": np.linspace(0, 1, len(ids))}, pd.Index(ids, name=name))
    ledger = ms.Ledger(path / "ledger.db")
    ledger.record(X, any_table_triage(X))
    return ledger


def read_back(truth, id_column, label_column):
    table = pd.DataFrame({id_column: truth.index, "batch": "b", label_column: truth.array})
    return pd.read_csv(
        io.StringIO(table.sample(frac=1, random_state=0).to_csv(index=False))
    )


def add(ledger, table, kind):
    if kind == "outcome":
        return ledger.add_outcomes(table, unmatched="skip")
    return ledger.add_verdicts(table, reviewer="desk", unmatched="skip")


@pytest.mark.parametrize("kind", ["outcome", "verdict"])
@pytest.mark.parametrize("first", [0, 1, 20])
@pytest.mark.parametrize(
    ("index_name", "column"),
    [(None, "id"), ("id", " ID"), ("applicant", "Applicant"), (None, ""), (None, "row")],
)
def test_the_id_column_is_used(tmp_path, kind, first, index_name, column):
    truth = pd.Series(np.arange(60) % 3 == 0, range(first, first + 60))
    ledger = numbered(tmp_path, truth.index, index_name)
    assert add(ledger, read_back(truth, column, kind), kind).empty
    assert ledger.to_frame()[kind].tolist() == truth.tolist()


@pytest.mark.parametrize("kind", ["outcome", "verdict"])
@pytest.mark.parametrize("index_name", [None, "applicant"])
@pytest.mark.parametrize(
    "prepare",
    [
        lambda table: table,
        lambda table: table[table["loan_no"] > 9],
        lambda table: table.drop(columns="loan_no"),
        lambda table: table.iloc[:, -1:].sort_values(table.columns[-1]),
    ],
)
def test_line_numbers_are_never_taken_for_ids(tmp_path, kind, index_name, prepare):
    truth = pd.Series(np.arange(60) % 3 == 0, range(1, 61))
    ledger = numbered(tmp_path, truth.index, index_name)
    with pytest.raises(ValueError, match=r"nothing was stored.*rename_axis"):
        add(ledger, prepare(read_back(truth, "loan_no", kind)), kind)
    assert ledger.to_frame()[kind].isna().all()


def test_a_column_of_x_that_is_called_id_is_not_the_id(tmp_path):
    X = pd.DataFrame({"x": np.linspace(0, 1, 20), "id": np.arange(20)[::-1]})
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, any_table_triage(X))
    with pytest.raises(ValueError, match="index or its column 'id'"):
        ledger.add_outcomes(X.assign(outcome=True))


def test_ids_that_floats_have_rounded_are_refused(tmp_path):
    ledger = numbered(tmp_path, range(2**53, 2**53 + 8))
    table = pd.read_csv(io.StringIO(f"id,outcome\n{2**53 + 1},True\n,\n"))
    with pytest.raises(ValueError, match="read as floats"):
        ledger.add_outcomes(table)


def test_an_outcome_can_be_corrected_and_withdrawn(storage, clf):
    ledger, monitor = recorded(storage, clf, 1), ms.Monitor(clf)
    row = ledger.to_frame().query("accepted").index[0]

    def tell(label, **options):
        left = ledger.add_outcomes(pd.Series({row: label}), unmatched="skip", **options)
        return ledger.to_frame().loc[row, "outcome"], left["cause"].tolist()

    assert tell("bad") == tell("bad") == ("bad", [])
    assert tell("good") == tell(None) == ("good", [])
    assert tell("bad") == ("good", ["corrected before"])
    assert tell("bad", correct=True) == ("bad", [])
    monitor.sync(ledger)
    assert tell(None, correct=True) == tell(None, correct=True) == (None, [])
    assert "no outcome is known yet" in str(monitor.sync(ledger))
    with pytest.raises(ValueError, match="correct=True"):
        ledger.add_outcomes(pd.Series({row: "good"}))
    assert ledger.lookup(row)["label"].tolist()[1:] == ["bad", "good", "bad", None]


@pytest.mark.parametrize("kind", ["outcome", "verdict"])
def test_a_voided_nights_labels_do_not_land_on_earlier_applications(tmp_path, clf, kind):
    X, y = night(1, 20)
    ledger = ms.Ledger(tmp_path / "ledger.db")
    for name in "march", "april":
        ledger.record(X, clf.triage(X, batch=name))
    ledger.void("april", reason="a broken feed")
    assert set(add(ledger, y.to_frame(kind), kind)["cause"]) == {"in several batches"}
    assert ledger.to_frame()[kind].isna().all()
    assert add(ledger, y.to_frame(kind).assign(batch="march"), kind).empty


@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_no_bound_rests_on_verdicts_unless_they_are_trusted(tmp_path):
    X = pd.DataFrame(normal(1200))
    truth = pd.Series(first_is_positive(X + normal(1200, seed=1)))
    clf = by_first_column(first_is_positive, coverage=0.5).fit(X)
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, tonight := clf.triage(X, batch="first"))
    ledger.add_outcomes(truth[tonight.decisions["accepted"]])
    following = tonight.queue.to_frame()["prediction"].to_frame("verdict")
    ledger.add_verdicts(following, reviewer="desk")

    X, y = ledger.training_data()
    risk = ms.RiskControlledClassifier(
        first_is_positive, max_error=0.15, confidence=clf.confidence, random_state=0
    )
    with pytest.raises(ValueError, match=r"verdicts.*trust_verdicts=True"):
        risk.fit(X, y)
    risk.set_params(calibration_size=0).fit(X[:600], y[:600])  # they may train
    with pytest.raises(ValueError, match="verdicts"):
        risk.calibrate(X[600:], y[600:])
    with pytest.raises(ValueError, match="no error bound: y holds reviewers' verdicts"):
        clf.set_params(coverage=0.9).fit(X, y).error_bound()
    trusted = clf.fit(*ledger.training_data(trust_verdicts=True)).error_bound()
    assert trusted < np.mean(truth != clf.predict(X)) - 0.05  # what was kept from the user


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;batch;outcome\n1;b;True\n", "separator"),
        ("id,batch,outcome\n1,b,True,\n2,b,False,\n", "nothing was stored"),
    ],
)
def test_a_file_that_pandas_misreads_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        numbered(tmp_path, range(1, 9)).add_outcomes(pd.read_csv(io.StringIO(text)))


def test_neither_a_filtered_column_nor_saved_line_numbers_pass_for_ids(tmp_path):
    truth = pd.Series(np.arange(60) % 3 == 0, range(1, 61))
    ledger, table = numbered(tmp_path, truth.index, "id"), read_back(truth, "no", "outcome")
    for given in table["outcome"][1::2], pd.read_csv(io.StringIO(table.to_csv())):
        with pytest.raises(ValueError, match="nothing was stored"):
            ledger.add_outcomes(given)
    ledger.add_outcomes(table.assign(row=range(1, 61)).set_index("no").rename_axis("id"))
    assert ledger.to_frame()["outcome"].tolist() == truth.tolist()
