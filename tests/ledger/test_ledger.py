import datetime
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from pandas.testing import assert_frame_equal

import mapie_scce as ms

from ..helpers import Spy, approve, estimating, loans
from ..pages.clerk import give_verdict
from .nights import any_table_triage, night, recorded, verdicts

EVIL = '\'); DROP TABLE scce_decisions; -- \x00 "=1+1" %s :x \ud83d é'


def test_a_batch_comes_back_as_it_was_and_a_repeat_changes_nothing(storage, clf):
    X, ledger = night(1)[0], recorded(storage, clf, 1, 1)
    tonight, table = clf.triage(X, batch="2027-03-01"), ledger.to_frame()
    assert list(table)[-5:] == ["model", "reason", "verdict", "disputed", "outcome"]
    assert_frame_equal(table.iloc[:, :-6], tonight.decisions, check_exact=True)
    queue = tonight.queue.to_frame()
    assert table.loc[queue.index, "reason"].tolist() == queue["reason"].tolist()
    assert_frame_equal(
        pickle.loads(pickle.dumps(ledger)).training_data()[0], X, check_exact=True
    )
    with pytest.raises(ValueError, match="nothing is overwritten"):
        ledger.record(
            X, clf.triage(X, batch=datetime.date(2027, 3, 1), capacity=3), model="v7"
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_dtype_and_any_text_comes_back(storage):
    days = pd.date_range("2026-03-28 00:00:00.000000001", periods=4)
    X = pd.DataFrame(
        {
            "x": [0.1 + 0.2, np.nan, np.inf, 5e-324],
            EVIL: pd.Series([EVIL, None, np.nan, "None"], dtype=object),
            7: np.array([0.1, 2, 3, 4], "float32"),
            "huge": [2**63 - 1, 0, 1, 2],
            "nullable": pd.array([1, None, 3, 4], "Int8"),
            "flag": [True, False, True, True],
            "grade": pd.Categorical(["b", None, "a", "b"], ["c", "b", "a"], ordered=True),
            "text": pd.array(["", None, "a,b", "1"], "string"),
            "naive": days,
            "zoned": days.tz_localize("Europe/Paris"),
            "dateutil": days.tz_localize(tz.gettz("Asia/Tokyo")),
            "date": days.date,
            "wait": pd.to_timedelta([1, None, 3, 4], unit="h"),
            "money": [Decimal("1.10"), None, Decimal(3), Decimal(4)],
        }
    ).set_axis(
        pd.MultiIndex.from_arrays(
            [["00096", "a", "b", "c"], list(days)], names=["id", None]
        )
    )
    ledger = ms.Ledger(storage)
    X = X.assign(first=[0.1, 0.4, 0.6, 0.9])
    ledger.record(
        X,
        any_table_triage(X[pd.Index(["first", EVIL, "money"], object)], "'; --"),
        model=EVIL,
    )
    assert_frame_equal(ledger.training_data()[0], X, check_exact=True)
    table = pd.DataFrame(
        {"verdict": [True], "note": pd.Series([EVIL], dtype=object)}
    ).set_axis(X.index[:1])
    ledger.add_verdicts(table, reviewer="O'Neil")
    history = ledger.lookup(X.index[0])
    assert history["by"].tolist() == [EVIL, "O'Neil"]
    assert history.iloc[1][["label", "text"]].tolist() == [True, EVIL]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("container", [np.asarray, pl.DataFrame])
def test_arrays_and_polars_come_back_as_such(storage, container):
    X = container(np.random.default_rng(0).random((20, 2)))
    ledger = ms.Ledger(storage)
    ledger.record(X, any_table_triage(X))
    back = ledger.training_data()[0]
    assert type(back) is type(X)
    assert np.array_equal(back, X)


def test_the_latest_verdict_stands_and_a_dispute_has_none(storage, clf):
    ledger = recorded(storage, clf, 1)
    lines = [
        "01000,good,later,2027-03-01,Ana,2027-03-02T12:00:00Z",
        "01000,bad,earlier,2027-03-01,Ana,2027-03-02T09:00:00Z",
        "01001,good,,2027-03-01,Ana,2027-03-02T09:00:00Z",
        "01001,bad,,2027-03-01,Bo,2027-03-02T10:00:00Z",
        "01002,bad,,2027-03-01,Bo,2027-03-02T10:00:00Z",
        "01002,,,2027-03-01,Bo,2027-03-02T11:00:00Z",
        "01003,bad,,,Bo,",
        "01004,,,2027-03-01,,",
    ]
    for _ in range(2):
        ledger.add_verdicts([verdicts(*lines[:1]), verdicts(*lines[1:])])
        ledger.add_outcomes(pd.Series({"01003": "good", "01005": None}))
    table = ledger.to_frame()[:5]
    assert table["verdict"].tolist() == ["good", None, None, "bad", None]
    assert table["disputed"].tolist() == [False, True, False, False, False]
    assert ledger.training_data()[1][:5].tolist() == ["good", None, None, "good", None]
    assert ledger.lookup("01000")["text"].tolist()[1:] == ["earlier", "later"]
    ledger.add_outcomes(pd.Series({"01003": "bad"}))
    history = ledger.lookup("01003")
    assert history["event"].tolist() == ["decision", "verdict", "outcome", "outcome"]
    assert ledger.to_frame().loc["01003", "outcome"] == "bad"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda led: led.add_outcomes(pd.Series({"02000": "bad", "nobody": "bad"})),
            "nobody",
        ),
        (
            lambda led: led.add_outcomes(
                pd.Series({"01000": "bad", "01001": "BAD"}), batch="again"
            ),
            "'BAD'",
        ),
        (
            lambda led: led.add_outcomes(pd.Series({"02000": "bad", "01000": "bad"})),
            "'01000' is in 2 batches",
        ),
        (
            lambda led: led.add_outcomes(pd.Series({"02000": "bad"}), batch="other"),
            "no batch",
        ),
        (
            lambda led: led.add_verdicts(verdicts("02000,bad,,,A,", "2999,bad,,,A,")),
            "leading zeros",
        ),
        (lambda led: led.add_verdicts(verdicts("02000,bad,,,,")), "reviewer="),
        (lambda led: led.add_verdicts(verdicts("02000,maybe,,,A,")), "none of the classes"),
        (lambda led: led.add_verdicts(verdicts("02000,bad,,,A,03/04/2027")), "ISO"),
    ],
)
def test_a_refused_call_stores_nothing(storage, clf, call, message):
    ledger, X = recorded(storage, clf, 1, 2), night(1)[0]
    ledger.record(X, clf.triage(X, batch="again"))
    before = ledger.to_frame()
    with pytest.raises(ValueError, match=message):
        call(ledger)
    assert_frame_equal(ledger.to_frame(), before)


def test_a_batch_needs_its_name_its_rows_and_unique_ids(tmp_path, clf):
    ledger, X = ms.Ledger(tmp_path / "a.db"), night(1)[0]
    twice = pd.concat([X, X])
    for rows, triage, message in [
        (X, clf.triage(X), "batch="),
        (X[::-1], clf.triage(X, batch="a"), "not those of X"),
        (twice, clf.triage(twice, batch="a"), "repeats"),
    ]:
        with pytest.raises(ValueError, match=message):
            ledger.record(rows, triage)
    assert ledger.to_frame().empty


def test_since_takes_a_date_or_a_name(storage, clf):
    ledger = recorded(storage, clf, 3, 1, 2)
    assert set(ledger.to_frame(since=datetime.date(2027, 3, 2))["batch"]) == {
        "2027-03-02",
        "2027-03-03",
    }
    X = night(4)[0]
    ledger.record(X, clf.triage(X, batch="rerun of 2027-03-04"))
    assert ledger.training_data(since="rerun of 2027-03-04")[0].index.equals(X.index)


def test_sync_gives_the_errors_that_are_worked_out_directly(storage, clf):
    spy = Spy(approve)
    ledger, monitor = recorded(storage, clf, 1, 2, 3), ms.Monitor(clf).with_model(spy)
    spy.tables.clear()
    assert "not measurable" in str(monitor.sync(ledger))
    assert spy.n_rows == 200  # one check of the model, for all three
    y = pd.concat([night(number)[1] for number in (1, 2, 3)]).sample(frac=1, random_state=0)
    for part in (y[:250], y[250:]):
        ledger.add_outcomes(part)
        report = pickle.loads(pickle.dumps(monitor)).sync(ledger)
        assert str(report) == str(monitor.sync(ledger))
    answers = ledger.to_frame().query("accepted")
    wrong = answers["prediction"] != y[answers.index]
    assert monitor.history["error"].to_dict() == pytest.approx(
        wrong.groupby(answers["batch"]).mean().to_dict()
    )
    assert f"{wrong.mean():.1%}" in str(report)
    history = monitor.history
    assert "0 new or changed batches" in str(monitor.sync(ledger))
    assert_frame_equal(monitor.history, history)
    assert (
        str(ms.Monitor(clf.with_coverage(0.5)).sync(ledger)).count("another classifier")
        == 3
    )


def test_a_verdict_is_no_outcome_unless_it_is_trusted(storage, clf):
    ledger = recorded(storage, clf, 1, spot_checks=20)
    wary, trusting = ms.Monitor(clf), ms.Monitor(clf, trust_verdicts=True)
    checked = ledger.to_frame().query("spot_check")["prediction"]
    ledger.add_verdicts(checked.to_frame("verdict"), reviewer="Ana")
    assert "Verdicts are trusted" not in str(wary.sync(ledger))
    assert "Verdicts are trusted" in str(trusting.sync(ledger))
    assert "Verdicts are trusted" in trusting.to_html()
    assert wary.history.filter(regex="^error").isna().all(axis=None)
    assert wary.history["overruled"].item() == trusting.history["error"].item() == 0
    ledger.add_outcomes(checked.map({"good": "bad", "bad": "good"}))
    trusting.sync(ledger)
    assert trusting.history[["error", "overruled"]].to_numpy().tolist() == [[1, 0]]


def test_a_file_that_is_no_ledger_is_refused_and_left_alone(tmp_path):
    text, cache, later = (tmp_path / name for name in "abc")
    text.write_text("a,b\n" * 100)
    ms.RemoteModel(approve, cache=cache).predict(loans(5)[0])
    ms.Ledger(later)
    with closing(sqlite3.connect(later)) as file, file:
        file.execute("UPDATE scce_ledger SET version = version + 1")
    for path, cause in [
        (text, "not a database"),
        (cache, "is no ledger"),
        (later, "Upgrade"),
    ]:
        before = path.read_bytes()
        with pytest.raises(ValueError, match=cause):
            ms.Ledger(path)
        assert path.read_bytes() == before


WRITER = """
import os, pickle, sys
import sqlalchemy as sa
import mapie_scce as ms
storage, path, dies = sys.argv[1:]
@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if dies and statement.startswith(dies):
        os.kill(os.getpid(), 9)
print(flush=True)
input()
ledger = ms.Ledger(storage)
for X, triage, y in pickle.load(open(path, "rb")):
    ledger.record(X, triage)
    ledger.add_outcomes(y)
"""


def run_writers(storage, tmp_path, clf, jobs, dies=""):
    writers = []
    for k, numbers in enumerate(jobs):
        nights = [
            (X, clf.triage(X, batch=f"n{n}"), y) for n in numbers for X, y in [night(n)]
        ]
        (tmp_path / f"{k}.pickle").write_bytes(pickle.dumps(nights))
        command = [sys.executable, "-c", WRITER, storage, tmp_path / f"{k}.pickle", dies]
        writers.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:  # so that they start together
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    return [writer.returncode for writer in writers]


@pytest.mark.parametrize(
    ("table", "n_rows"), [("scce_decisions", 200), ("scce_entries", 400)]
)
def test_a_killed_writer_leaves_no_half(storage, tmp_path, clf, table, n_rows):
    ledger = recorded(storage, clf, 1)
    assert run_writers(storage, tmp_path, clf, [[2]], f"INSERT INTO {table}") == [-9]
    assert len(ledger.to_frame()) == n_rows
    assert ledger.to_frame()["outcome"].isna().all()
    assert len(recorded(storage, clf, 3).to_frame()) == n_rows + 200


def test_two_writers_at_once_lose_nothing(storage, tmp_path, clf):
    assert run_writers(storage, tmp_path, clf, [[1, 2, 3, 4], [1, 5, 6, 4]]) == [0, 0]
    ledger = ms.Ledger(storage)
    assert ledger.to_frame()["outcome"].count() == len(ledger.to_frame()) == 6 * 200
    assert len(ledger.lookup("01000")) == 2


@pytest.mark.parametrize("is_multi", [False, True])
def test_two_reviewers_in_a_browser(storage, visit, tmp_path, is_multi):
    def vendor(X):
        return np.where(approve(X) == "good", "None", "=bad")

    X = night(0)[0]
    if is_multi:
        X.index = pd.MultiIndex.from_product([X.index, [pd.Timestamp("2027-03-03")]])
    clf = ms.ConformalSelectiveClassifier(
        vendor, confidence=estimating(fit_queries=500), random_state=0
    ).fit(loans(400)[0])
    tonight, ledger = (
        clf.triage(X, capacity=5, batch=pd.Timestamp("2027-03-03")),
        ms.Ledger(storage),
    )
    ledger.record(X, tonight, model="v7")
    for k, (name, choices) in enumerate(
        [("Ana", ["None", "None"]), ("Bo", ["None", "=bad"])]
    ):
        page = visit(tonight.queue.to_html(), viewport={"width": 900 + k, "height": 900})
        page.get_by_label("Your name").fill(name)
        page.reload()  # it asks only once
        for position, choice in enumerate(choices):
            give_verdict(page, position, choice, note=f'=1+1, "{name}"')
        with page.expect_download() as download:
            page.get_by_role("button", name="Export").click()
        download.value.save_as(tmp_path / f"{name}.csv")
    ledger.add_verdicts(tmp_path.glob("*.csv"))
    agreed, disputed = tonight.queue.to_frame().index[:2]
    table = ledger.to_frame().loc[[agreed, disputed]]
    assert (table["verdict"].tolist(), table["disputed"].tolist()) == (
        ["None", None],
        [False, True],
    )
    history = ledger.lookup(disputed)
    assert history[["batch", "event", "label", "by", "text"]].to_numpy().tolist() == [
        [
            "2027-03-03",
            "decision",
            tonight.queue[1].prediction,
            "v7",
            tonight.queue[1].text,
        ],
        ["2027-03-03", "verdict", "None", "Ana", '=1+1, "Ana"'],
        ["2027-03-03", "verdict", "=bad", "Bo", '=1+1, "Bo"'],
    ]
    read = tonight.queue.read_verdicts(tmp_path / "Bo.csv")
    assert read.index.equals(tonight.queue.to_frame().index[:2])
    assert read["verdict"].tolist() == ["None", "=bad"]
