"""The ledger's tables, and transactions on them.

Every text column holds JSON, so users' text is stored as ASCII and never read as SQL.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from .._utils import FilePath

VERSION = 1
_LOCK_WAIT = 600  # seconds that a writer waits for another, on SQLite
_CREATION_LOCK = 0x5CCE  # any number: PostgreSQL's advisory lock while tables are made

_tables = sa.MetaData()
# One row. Each write raises `revision` first, which makes writers take turns.
HEAD = sa.Table(
    "scce_ledger",
    _tables,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("identity", sa.String(32), nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
)
BATCHES = sa.Table(
    "scce_batches",
    _tables,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("time", sa.String(32), nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("classifier", sa.String(64), nullable=False),  # its digest
    sa.Column("contents", sa.String(64), nullable=False),  # their digest
    sa.Column("layout", sa.Text, nullable=False),  # the columns, dtypes and classes
    sa.Column("revision", sa.Integer, nullable=False, index=True),  # of its last news
)
# `forget` sets `row_id`, `cells` and `reason` to NULL.
DECISIONS = sa.Table(
    "scce_decisions",
    _tables,
    sa.Column("batch", sa.ForeignKey(BATCHES.c.id), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("row_id", sa.Text, index=True),
    sa.Column("cells", sa.Text),
    sa.Column("decision", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
)
# Verdicts and outcomes. Rows are only added, and `forget` sets `note` to NULL.
ENTRIES = sa.Table(
    "scce_entries",
    _tables,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("batch", sa.ForeignKey(BATCHES.c.id), nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("event", sa.String(16), nullable=False),
    sa.Column("time", sa.String(32), nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("reviewer", sa.Text, nullable=False),
    sa.Column("note", sa.Text),
    sa.Index("scce_entries_by_row", "batch", "position"),
)


class Database:
    """A checked ledger. It holds no connection between calls."""

    def __init__(self, storage: FilePath | sa.URL) -> None:
        if isinstance(storage, sa.URL) or (isinstance(storage, str) and "://" in storage):
            url = sa.make_url(storage)
        else:
            url = sa.URL.create("sqlite", database=os.path.abspath(storage))
        self.is_file = url.get_backend_name() == "sqlite"
        if self.is_file and url.database in (None, "", ":memory:"):
            raise ValueError(
                "A ledger in memory would be lost. Give a file's path, or a URL."
            )
        self.name = url.database if self.is_file else url.render_as_string()
        # sqlite3 would begin no transaction before a read or DDL, so `_begin` does.
        options = {"timeout": _LOCK_WAIT, "isolation_level": None} if self.is_file else {}
        self.engine = sa.create_engine(
            url, poolclass=sa.NullPool, connect_args=options, hide_parameters=True
        )
        try:
            self.identity = self._open()
        except sa.exc.DatabaseError as error:
            raise ValueError(
                f"{self.name!r} cannot be opened as a ledger ({error.orig}). Name a "
                "ledger, a new file in a folder that exists, or a server that is running."
            ) from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Yield a connection that sees one state of the ledger."""
        with self.engine.connect() as connection:
            if self.engine.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            self._begin(connection, "BEGIN")
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        """Yield a connection and the next revision. Only its `commit` stores anything."""
        with self.engine.connect() as connection:
            self._begin(connection, "BEGIN IMMEDIATE")
            connection.execute(HEAD.update().values(revision=HEAD.c.revision + 1))
            yield connection, connection.execute(sa.select(HEAD.c.revision)).scalar_one()

    def compact(self) -> None:
        """Rewrite a file, so that nothing that was erased stays in its free space."""
        if self.is_file:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")

    def _begin(self, connection: sa.Connection, statement: str) -> None:
        if self.is_file:
            connection.exec_driver_sql("PRAGMA secure_delete = ON")
            connection.exec_driver_sql(statement)

    def _open(self) -> str:
        """Check the ledger, or make it if there is none. Return its identity."""
        with self.reading() as connection:
            head = self._head(connection)
        if head is None:
            with self.engine.connect() as connection:
                self._begin(connection, "BEGIN IMMEDIATE")
                if self.engine.name == "postgresql":
                    connection.execute(
                        sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK))
                    )
                if self._head(connection) is None:  # nobody has made it meanwhile
                    _tables.create_all(connection)
                    first = {
                        "version": VERSION,
                        "identity": uuid.uuid4().hex,
                        "revision": 0,
                    }
                    connection.execute(HEAD.insert(), first)
                head = self._head(connection)
                connection.commit()
        return head.identity

    def _head(self, connection: sa.Connection) -> Any:
        names = sa.inspect(connection).get_table_names()
        if HEAD.name not in names:
            if names and self.is_file:
                raise ValueError(
                    f"{self.name!r} is no ledger: it holds the tables {names[:5]}. It was "
                    "left as it is. Name a ledger, or a new file."
                )
            return None
        version = connection.execute(sa.select(HEAD.c.version)).scalar_one()
        if version > VERSION:
            raise ValueError(
                f"The ledger {self.name!r} has the schema version {version}, and this "
                f"release reads up to {VERSION}. It was left as it is. Upgrade mapie-scce."
            )
        return connection.execute(HEAD.select()).one()
