"""Passwords, and what SQLite and PostgreSQL do under the ledger."""

import copy
import os
import pickle
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import mapie_scce as ms

from .nights import any_table_triage, night, recorded, verdicts

on_postgres = pytest.mark.parametrize("storage", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
PASSWORD = "hunter2"


@on_postgres
def test_a_password_is_in_no_repr_or_pickle(storage, clf):
    short = storage.replace("postgresql+psycopg", "postgres")
    for url in f"{short}?password={PASSWORD}", storage.replace("@", f":{PASSWORD}@"):
        ledger = recorded(url, clf, 1)
        assert PASSWORD not in f"{ledger} {pickle.dumps(ledger)}"
        assert len(pickle.loads(pickle.dumps(copy.deepcopy(ledger))).to_frame()) == 200


@on_postgres
def test_a_password_is_in_no_error_and_names_no_file(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for bad in [
        f"{storage}_missing?password={PASSWORD}",
        storage.replace("@", f":p@{PASSWORD}@"),
        storage.replace("@", f":{PASSWORD}"),
        f"host=127.0.0.1 dbname=lending password={PASSWORD}",
        Path(storage.replace("@", f":{PASSWORD}@")),
    ]:
        with pytest.raises(ValueError, match=r"URL|cannot be opened") as caught:
            ms.Ledger(bad)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert os.listdir() == []


@on_postgres
def test_writers_take_turns_whatever_the_servers_isolation(storage, clf):
    with sa.create_engine(storage, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(
            f"ALTER DATABASE {sa.make_url(storage).database} "
            "SET default_transaction_isolation = 'repeatable read'"
        )
    X, together = night(1)[0], threading.Barrier(8)

    def write(triage):
        together.wait()
        ms.Ledger(storage).record(X, triage)

    triages = [clf.triage(X, capacity=1, batch=str(k)) for k in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, triages))
    assert len(ms.Ledger(storage).to_frame()) == 8 * 200


@on_postgres
def test_an_id_too_long_to_index_is_refused(storage):
    X = pd.DataFrame({"x": [0.1, 0.4, 0.6, 0.9]}, [os.urandom(1500).hex(), *"abc"])
    with pytest.raises(ValueError, match="shorter ID"):
        ms.Ledger(storage).record(X, any_table_triage(X))


@on_sqlite
def test_ctrl_c_is_heard_while_the_file_is_locked(storage, ctrl_c):
    ledger = ms.Ledger(storage)
    with closing(sqlite3.connect(storage, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        for call in ledger.to_frame, lambda: ledger.forget([]):
            threading.Timer(0.1, ctrl_c).start()
            with pytest.raises(KeyboardInterrupt):
                call()


@pytest.fixture
def statements():
    """Note the SQL of every engine, and the rows that SQLite returns."""
    noted = []

    def note(connection, cursor, statement, *rest):
        noted.append(statement)
        cursor.row_factory = lambda cursor, row: noted.append(row) or row

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield noted
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


@on_sqlite
def test_sqlite_3_34_would_understand_every_statement(storage, clf, statements):
    ledger = recorded(storage, clf, 1)
    ledger.add_outcomes(night(1)[1])
    ledger.forget(["01007"])
    assert "INSERT" in str(statements)
    assert "RETURNING" not in str(statements)


@on_sqlite
def test_one_more_verdict_reads_no_other_row(storage, clf, statements):
    ledger = recorded(storage, clf, 1)
    ledger.add_outcomes(night(1)[1])
    statements.clear()
    ledger.add_verdicts(verdicts("01007,bad,,2027-03-01,A,"))
    assert len(statements) < 30
    assert ledger.to_frame()["verdict"].dropna().to_dict() == {"01007": "bad"}


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:"])
def test_a_ledger_in_memory_is_refused(url):
    with pytest.raises(ValueError, match="in memory would be lost"):
        ms.Ledger(url)


def test_an_unknown_driver_is_named(tmp_path):
    with pytest.raises(ImportError, match=r"driver that is not installed.*nodriver"):
        ms.Ledger(f"sqlite+nodriver:///{tmp_path / 'a.db'}")
