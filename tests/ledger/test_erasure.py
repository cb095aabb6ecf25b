import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sklearn.base import clone

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import approve, estimating
from ..saved import stores
from .nights import any_table_triage, night, recorded, verdicts

pytestmark = pytest.mark.filterwarnings("ignore:Ties")


def numbers(index, **columns):
    return pd.DataFrame({"x": np.linspace(0, 1, len(index)), **columns}, index)


def record(ledger, X, batch="b"):
    ledger.record(X, any_table_triage(X, batch))
    return ledger


def stored_bytes(storage):
    """Return the ledger's files, and on PostgreSQL its statistics too."""
    if "://" not in storage:
        return b"".join(path.read_bytes() for path in Path(storage).parent.iterdir())
    engine = sa.create_engine(storage, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        files = connection.exec_driver_sql(
            "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
            "WHERE starts_with(relname, 'scce_') AND relkind IN ('r', 'i')"
        )
        statistics = connection.exec_driver_sql(
            "SELECT histogram_bounds::text FROM pg_stats WHERE schemaname = 'public'"
        )
        return b"".join(files.scalars()) + str(statistics.all()).encode()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_forget_erases_a_person_and_keeps_the_counts(storage):
    X, y = night(1)
    X = X.assign(name=pd.Categorical([f"Person{i}x" for i in range(len(X))]))
    X = X.rename(index={"01007": "SECRET-ID"})
    X.loc["SECRET-ID", "income"] = 43.218765
    clf = ms.ConformalSelectiveClassifier(
        approve, confidence=estimating(fit_queries=500)
    ).fit(X)
    ledger = ms.Ledger(storage)
    for name in "ab":
        ledger.record(X, clf.triage(X, batch=name, capacity=1.0), model="v7")
    ledger.add_verdicts(verdicts("SECRET-ID,bad,private remark,a,Ana,"))
    secrets = [b"SECRET-ID", b"Person7x", b"43.218765", b"private remark"]

    def stored():
        if "://" not in storage:
            return b"".join(path.read_bytes() for path in Path(storage).parent.iterdir())
        tables, engine = sa.MetaData(), sa.create_engine(storage, poolclass=sa.NullPool)
        tables.reflect(engine)
        with engine.connect() as connection:
            return str(
                [
                    [tuple(row) for row in connection.execute(t.select())]
                    for t in tables.sorted_tables
                ]
            ).encode()

    assert all(secret in stored() for secret in secrets)
    before = ledger.to_frame()
    ledger.forget(["SECRET-ID"])
    assert not any(secret in stored() for secret in secrets)
    after = ledger.to_frame()
    assert after["verdict"].dropna().tolist() == before["verdict"].dropna().tolist()
    assert after.index.isna().sum() == 2
    assert ledger.lookup("SECRET-ID").empty
    assert (
        ledger.training_data()[0]["name"].tolist()
        == 2 * X.drop("SECRET-ID")["name"].tolist()
    )
    monitor = ms.Monitor(clf)
    monitor.sync(ledger)
    assert monitor.history["rows"].tolist() == [len(y)] * 2


def test_nothing_can_be_worked_back_and_the_labels_stay_with_their_rows(storage, tmp_path):
    y = night(1)[1]
    confidence = ms.OutcomeConfidence(estimating(fit_queries=300), exposure="age")
    clf = ms.ConformalSelectiveClassifier(approve, confidence=confidence, by="owner")
    ledger = recorded(storage, clf.fit(*night(2)), 1, spot_checks=5)
    ledger.add_outcomes(y)
    before, gone = ledger.to_frame(), ["01007", "01100"]
    ledger.forget(gone)
    after = ledger.to_frame()
    pd.testing.assert_frame_equal(after[:-2], before.drop(gone), check_index_type=False)
    erased = after[-2:]
    assert erased.index.isna().all()
    assert erased.select_dtypes("number").isna().all(axis=None)
    counted = ["prediction", "accepted", "outcome"]
    assert sorted(erased[counted].values.tolist()) == sorted(
        before.loc[gone, counted].values.tolist()
    )
    monitor = ms.Monitor(clf)
    assert "unchecked" not in [alarm.kind for alarm in monitor.sync(ledger).alarms]
    answers = before.query("accepted")
    error = np.mean(answers["prediction"] != answers["outcome"])
    assert monitor.history["error"].item() == pytest.approx(error)
    assert "198 rows" in audit_report(clf, *ledger.training_data(), decisions=after)


@pytest.mark.parametrize("is_multi", [False, True])
def test_other_ids_keep_every_digit(storage, is_multi):
    ids = [2**62 + k for k in range(12)]
    index = pd.MultiIndex.from_product([ids, ["a"]]) if is_multi else pd.Index(ids)
    ledger = record(record(ms.Ledger(storage), numbers(index[:6]), "a"), numbers(index[6:]))
    ledger.forget([index[2]])
    assert (
        ledger.to_frame().index.get_level_values(0).dropna().tolist() == ids[:2] + ids[3:]
    )


@pytest.mark.parametrize("values", [[4711, 147110], ["Jane Doe", "JANE DOE"]])
def test_a_category_goes_though_another_looks_like_it(storage, values):
    X = numbers(list("abcdef"), kind=pd.Categorical(values[:1] + values[1:] * 5))
    ledger = ms.Ledger(storage)
    ledger.record(X, any_table_triage(X[["x"]]))
    ledger.forget(["a", "b"])
    assert ledger.training_data()[0]["kind"].cat.categories.tolist() == values[1:]


def test_a_value_of_a_polars_enum_goes(tmp_path):
    names = ["Jane Doe", *"bcdef"]
    X = pl.DataFrame(
        {"x": np.linspace(0, 1, 6), "name": pl.Series(names, dtype=pl.Enum(names))}
    )
    ledger = ms.Ledger(tmp_path / "a.db")
    ledger.record(X, any_table_triage(X[["x"]]))
    ledger.forget([0])
    assert ledger.training_data()[0]["name"].dtype == pl.Enum(names[1:])


def test_no_file_or_log_keeps_the_name(storage):
    ledger = ms.Ledger(storage)
    if "://" in storage:
        other = sa.create_engine(
            storage, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT"
        ).connect()
    else:
        other = sqlite3.connect(storage)  # while it is open, the log stays
        other.execute("PRAGMA journal_mode = WAL")
        other.execute("SELECT * FROM scce_ledger").fetchall()
    with closing(other):
        record(ledger, numbers(["Jane Doe", *"bcdef"]))
        if "://" in storage:
            other.exec_driver_sql("ANALYZE")
        assert b"Jane Doe" in stored_bytes(storage)
        ledger.forget("Jane Doe")
        assert b"Jane Doe" not in stored_bytes(storage)


@pytest.mark.parametrize(
    ("kind", "given"), [(int, np.int64(105)), (str, [105]), (int, ["105"])]
)
def test_an_id_is_found_in_any_of_its_types(tmp_path, kind, given):
    ledger = record(ms.Ledger(tmp_path / "a.db"), numbers(list(map(kind, range(100, 110)))))
    ledger.forget(given)
    assert ledger.lookup(kind(105)).empty
    assert len(ledger.training_data()[0]) == 9


def test_a_row_number_needs_its_batch(storage):
    ledger = record(record(ms.Ledger(storage), numbers(range(10)), "a"), numbers(range(10)))
    with pytest.raises(ValueError, match=r"ambiguous.*batch="):
        ledger.forget([7])
    ledger.forget([7], batch="a")
    assert ledger.lookup(7)["batch"].tolist() == ["b"]


def test_a_row_that_the_first_release_erased_loses_its_scores_too(tmp_path):
    ledger = ms.Ledger(stores.unpack("ledger_1.db", tmp_path))
    assert ledger.to_frame()["expected_cost"].notna().all()
    ledger.forget([])
    table = pickle.loads(pickle.dumps(ledger)).to_frame()
    assert np.flatnonzero(table["expected_cost"].isna()).tolist() == [39]
    assert table["disputed"].iloc[39]


def test_numbers_of_rows_that_were_filtered_need_their_batch_too(tmp_path):
    ledger = ms.Ledger(tmp_path / "a.db")
    for name in "ab":
        record(ledger, numbers([0, 2, 7, 8, 20]), name)
    with pytest.raises(ValueError, match="ambiguous"):
        ledger.forget([7])


@pytest.mark.parametrize(
    ("ids", "given"),
    [([105, "105", "x", "y"], [105]), ([(1, "a"), (1, "b"), (2, "a"), (2, "b")], (1, "a"))],
)
def test_exactly_the_one_named_is_erased(tmp_path, ids, given):
    ledger = record(ms.Ledger(tmp_path / "a.db"), numbers(pd.Index(ids)))
    ledger.forget(given)
    assert ledger.training_data()[0].index.tolist() == ids[1:]


def test_the_monitor_drops_the_scores_of_forgotten_people(tmp_path, clf):
    ledger, monitor = recorded(tmp_path / "ledger.db", clf, 1, 2), ms.Monitor(clf)
    monitor.sync(ledger)
    scores = ledger.to_frame()["confidence"]
    assert scores["01007"].tobytes() in pickle.dumps(monitor)
    ledger.forget(["01007"])
    assert monitor.sync(ledger).ok  # this classifier never learned from the ledger
    assert scores["01007"].tobytes() not in pickle.dumps(monitor)
    assert len(monitor.recalibrated().calibration_scores_) == 399


def test_an_erasure_between_a_refit_and_its_first_batch_asks_for_another(tmp_path, clf):
    ledger, monitor = recorded(tmp_path / "ledger.db", clf, 1), ms.Monitor(clf)
    monitor.sync(ledger)
    monitor.switch_to(clone(clf).fit(ledger.training_data()[0]))
    ledger.forget(["01007"])
    assert [alarm.kind for alarm in monitor.sync(ledger).alarms] == ["erasure"]


def test_a_reader_that_keeps_the_name_in_the_log_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("mapie_scce.ledger._database._LOCK_WAIT", 0)
    ledger = ms.Ledger(tmp_path / "a.db")
    with closing(sqlite3.connect(tmp_path / "a.db")) as reader:
        reader.execute("PRAGMA journal_mode = WAL")
        record(ledger, numbers(["Jane Doe", *"bcdef"]))
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM scce_ledger").fetchall()
        with pytest.raises(OSError, match="Close that reader, and call forget again"):
            ledger.forget("Jane Doe")
