"""The rows that wait for a verdict, on their way through a spreadsheet."""

import openpyxl
import pandas as pd
import pytest
import sqlalchemy as sa

import mapie_scce as ms

from ..helpers import approve, estimating, loans
from .nights import any_table_triage, night, recorded


def queued(ledger):
    table = ledger.to_frame()
    return table[(table["reason"] != "") & table["verdict"].isna() & table.index.notna()]


def test_it_follows_verdicts_disputes_voids_and_erasures(storage, clf):
    ledger = recorded(storage, clf, 3, 1, 2, capacity=10, spot_checks=2)
    first = ledger.pending()
    assert first["batch"].tolist() == [
        f"2027-03-0{k}" for k in (1, 2, 3) for _ in range(10)
    ]
    withdrawn = first[:1].assign(verdict=None, time="2099-01-01")
    for step, n_left in [
        (lambda: ledger.add_verdicts(first[:4].assign(verdict="good"), reviewer="a"), 26),
        (lambda: ledger.add_verdicts(first[2:4].assign(verdict="bad"), reviewer="b"), 28),
        (
            lambda: ledger.add_verdicts(
                first[3:4].assign(verdict="bad"), reviewer="c", final=True
            ),
            27,
        ),
        (lambda: ledger.add_verdicts(withdrawn, reviewer="a"), 28),
        (lambda: ledger.add_outcomes(night(1)[1]), 28),
        (lambda: ledger.forget([first.index[1], first.index[5]]), 27),
        (lambda: ledger.void("2027-03-02", reason="a broken feed"), 17),
    ]:
        step()
        assert len(ledger.pending()) == n_left
        assert set(ledger.pending().index) == set(queued(ledger).index)
    assert ledger.pending().loc[first.index[2], "reason"].startswith("Reviewers disagree")


def test_it_shows_no_protected_column_and_no_spot_checks_prediction(tmp_path):
    clf = ms.ConformalSelectiveClassifier(
        approve, confidence=estimating(fit_queries=500), protected={"owner": []}
    ).fit(loans(400)[0])
    ledger, X = ms.Ledger(tmp_path / "a.db"), night(1)[0]
    assert ledger.pending().empty
    tonight = clf.triage(X, spot_checks=9, batch="a")
    ledger.record(X.assign(religion="kept for the audit"), tonight)
    table = ledger.pending()
    assert list(table) == ["batch", "income", "age", "debt", "region", "reason"]
    reasons = table["reason"][tonight.decisions["spot_check"]]
    assert reasons.tolist() == ["Spot check: picked at random, to test the answers."] * 9


@pytest.mark.parametrize("name", [None, "applicant"])
@pytest.mark.parametrize("form", ["{:05}", "={}+1", "'-{}", "{}"])
@pytest.mark.parametrize("options", [{}, {"index_col": 0}, {"dtype": str}])
def test_through_a_spreadsheet_and_back(tmp_path, name, form, options):
    X = pd.DataFrame({"x": [k / 15 for k in range(15)], "note": "=1+1", "time": "noon"})
    X.index = pd.Index([form.format(3 * k + 1) for k in range(15)], name=name)
    ledger, path = ms.Ledger(tmp_path / "a.db"), tmp_path / "queue.xlsx"
    tonight = (
        ms.PercentileSelectiveClassifier(
            lambda X: X["x"] > 0.5, confidence=estimating(fit_queries=100), coverage=0.5
        )
        .fit(X)
        .triage(X, capacity=6, batch="2027-03-01")
    )
    ledger.record(X, tonight)
    ledger.pending().to_excel(path)

    book = openpyxl.load_workbook(path)
    assert all(cell.data_type != "f" for row in book.active for cell in row)
    column = book.active.max_column + 1
    for row, value in [(1, "verdict"), (2, True), (4, False)]:
        book.active.cell(row, column, value)
    book.save(path)
    ledger.add_verdicts(pd.read_excel(path, **options), reviewer="desk")
    ids = X.index[~tonight.decisions["accepted"]]
    assert ledger.to_frame()["verdict"].dropna().to_dict() == {ids[0]: True, ids[2]: False}
    assert len(ledger.pending()) == 4


def test_finished_batches_cost_nothing(tmp_path):
    X = pd.DataFrame({"x": [k / 20 for k in range(20)]})
    ledger, steps = ms.Ledger(tmp_path / "a.db"), []

    @sa.event.listens_for(ledger._database.engine, "connect")
    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    def cost_after(numbers):
        for number in numbers:
            ledger.add_verdicts(ledger.pending().assign(verdict=True), reviewer="a")
            ledger.record(X, any_table_triage(X, f"night {number}"))
        steps.clear()
        assert len(ledger.pending())
        return len(steps)

    assert cost_after(range(2)) == cost_after(range(2, 20))
