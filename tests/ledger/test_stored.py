"""A ledger that a release has written opens whole, and goes on."""

import gzip
import json
import pickle

import pandas as pd
import pytest
import sqlalchemy as sa

import mapie_scce as ms

from ..saved import stores
from .test_ledger import run_writers


def copy_tables(source, target):
    tables = sa.MetaData()
    tables.reflect(source)
    with source.connect() as reading, target.begin() as writing:
        tables.create_all(writing)
        for table in tables.sorted_tables:
            rows = reading.execute(table.select()).mappings().all()
            if rows:
                writing.execute(table.insert(), rows)
            if "id" in table.c:
                numbering = sa.func.pg_get_serial_sequence(table.name, "id")
                writing.execute(
                    sa.select(sa.func.setval(numbering, sa.func.max(table.c.id)))
                )


@pytest.fixture(params=range(1, stores.SCHEMA + 1))
def schema(request):
    return request.param


@pytest.fixture
def address(storage, schema, tmp_path):
    path = stores.unpack(f"ledger_{schema}.db", tmp_path)
    urls = f"sqlite:///{path}", storage
    if "://" not in storage:
        return urls[0]
    copy_tables(*(sa.create_engine(url, poolclass=sa.NullPool) for url in urls))
    return storage


@pytest.fixture
def stored(address):
    return ms.Ledger(address)


@pytest.mark.parametrize("dies", ["\nCREATE TABLE", "INSERT INTO scce_labels"])
@pytest.mark.parametrize("schema", [1])
def test_a_kill_during_the_migration_leaves_schema_1(address, schema, tmp_path, dies):
    engine = sa.create_engine(address, poolclass=sa.NullPool)
    before = sa.inspect(engine).get_table_names()
    assert run_writers(address, tmp_path, None, [[]], dies) == [-9]
    assert sa.inspect(engine).get_table_names() == before
    test_it_reads_as_it_did(ms.Ledger(address), schema)


def test_it_reads_as_it_did(stored, schema):
    expected = json.loads(
        gzip.decompress((stores.FOLDER / f"ledger_{schema}.json.gz").read_bytes())
    )
    found = stores.read_ledger(stored)
    for name, table in expected.items():
        assert {column: found[name][column] for column in table} == table
    assert stored.lookup(stores.FORGOTTEN).empty


def test_its_monitor_goes_on(stored, schema):
    saved = (stores.FOLDER / f"ledger_{schema}_monitor.pickle.gz").read_bytes()
    monitor, report = pickle.loads(gzip.decompress(saved))
    assert (report.ok, report.alarms[0].column) == (False, "age")
    X, y = stores.night(3)
    stored.record(X, monitor.clf.triage(X, batch="2027-03-03"))
    stored.add_outcomes(pd.concat([stores.night(2)[1], y]))
    assert monitor.sync(stored).ok
    assert monitor.history["error"].notna().tolist() == [False, True, False, True]


def test_a_pickled_ledger_opens(tmp_path):
    path = str(stores.unpack("ledger_1.db", tmp_path))
    saved = b"cmapie_scce.ledger._ledger\nLedger\n(V%b\ntR." % path.encode()
    assert len(pickle.loads(saved).to_frame()) == 80
