"""A shared PostgreSQL server: other roles, open readers, pgbouncer and replication."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
import tenacity

import mapie_scce as ms
from mapie_scce.ledger import _postgres

from ..helpers import unavailable
from ..saved import stores
from .nights import night, recorded
from .test_erasure import stored_bytes
from .test_stored import copy_tables

pytestmark = pytest.mark.parametrize("storage", ["postgresql"], indirect=True)


def connect(storage, **options):
    return psycopg.connect(storage.replace("+psycopg", ""), **options)


def run(storage, *statements):
    with connect(storage, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def as_new_role(storage, rights="ALL"):
    """Grant a new role rights on the tables that exist, and return its URL."""
    role = f"desk_{uuid.uuid4().hex}"
    run(
        storage,
        f"CREATE ROLE {role} LOGIN",
        f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}",
        f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}",
    )
    return storage.replace("//tests@", f"//{role}@")


def restore(storage, schema, folder):
    urls = f"sqlite:///{stores.unpack(f'ledger_{schema}.db', folder)}", storage
    copy_tables(*(sa.create_engine(url, poolclass=sa.NullPool) for url in urls))


def test_forget_by_another_role_says_what_remains(storage, clf):
    owners = recorded(storage, clf, 1)
    with pytest.raises(PermissionError, match=r"still in the server's files.*owner, tests"):
        ms.Ledger(as_new_role(storage)).forget(["01007"])
    assert owners.lookup("01007").empty
    assert b'"01007"' in stored_bytes(storage)
    owners.forget([])
    assert b'"01007"' not in stored_bytes(storage)


@pytest.mark.parametrize(
    ("level", "query"),
    [("REPEATABLE READ", "SELECT 1"), ("READ COMMITTED", "SELECT 1 FROM scce_decisions")],
)
def test_forget_beside_an_open_transaction_says_what_remains(
    storage, clf, monkeypatch, level, query
):
    ledger = recorded(storage, clf, 1)
    with connect(storage) as reader, monkeypatch.context() as patch:
        patch.setattr(_postgres, "_PAUSES", (0, 0))
        reader.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        reader.execute(query)
        with pytest.raises(OSError, match=r"scce_decisions.*older transaction"):
            ledger.forget(["01007"])
        assert b'"01007"' in stored_bytes(storage)
    ledger.forget([])
    assert b'"01007"' not in stored_bytes(storage)


def test_an_upgrade_keeps_each_roles_rights(storage, clf, tmp_path):
    restore(storage, 1, tmp_path)
    writer, reader = as_new_role(storage), as_new_role(storage, "SELECT")
    ms.Ledger(storage)
    recorded(writer, clf, 7).add_labels(["new"])
    assert len(ms.Ledger(reader).to_frame()) == 80 + 200
    with pytest.raises(PermissionError, match="GRANT"):
        ms.Ledger(reader).add_labels(["newer"])


@pytest.mark.parametrize("schema", [None, 1, 2])
def test_a_publication_of_all_tables(storage, clf, tmp_path, schema):
    if schema:
        restore(storage, schema, tmp_path)
    run(storage, "CREATE PUBLICATION everything FOR ALL TABLES")
    ledger = recorded(storage, clf, 7)
    ledger.forget(["07001"])
    assert (len(ledger.lookup("07001")), len(ledger.lookup("07002"))) == (0, 1)


@pytest.fixture
def pooled(storage):
    """The same database behind pgbouncer, whose clients share one connection."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        unavailable("pgbouncer")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = sa.make_url(storage)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port} user=tests\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        user = "postgres" if os.geteuid() == 0 else None  # it refuses root
        with subprocess.Popen([program, "-q", settings], user=user) as process:
            address = str(url.set(port=port))
            tenacity.Retrying(
                stop=tenacity.stop_after_delay(20), wait=tenacity.wait_fixed(0.05)
            )(run, address)
            yield address
            process.terminate()


def test_behind_pgbouncer_in_transaction_mode(storage, pooled, clf):
    ledger = recorded(pooled, clf, 1, 2, 3)
    ledger.add_outcomes(night(2)[1])
    ledger.forget(["01007"])
    assert ledger.to_frame()["outcome"].count() == 200
    assert b'"01007"' not in stored_bytes(storage)
