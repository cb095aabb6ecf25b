"""The ledger's tables, and transactions on them.

Every text column holds JSON, so users' text is stored as ASCII and never read as SQL.

A revision is a counter that every write raises by one. Each batch stores the revision of
its last change, so that a monitor can tell which batches it must read again.
"""

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from .._table._plain import from_json, to_json
from .._utils._files import SQLITE_TIMEOUT, when_unlocked
from .._utils._types import FilePath, Label
from . import _postgres

VERSION = 3
_LOCK_WAIT = 600  # seconds that a writer waits for another, on SQLite

_VALUES_PER_QUERY = 10_000
_CREATION_LOCK = 0x5CCE  # any number: PostgreSQL's advisory lock while tables are made

_MAX_ID_BYTES = 2_000  # PostgreSQL's index takes about 2,700
_SECRET = re.compile("passw|pwd|secret|token", re.IGNORECASE)  # in a URL's query
# How a connection string begins, or a URL whose "//" a Path has collapsed.
_NOT_A_PATH = re.compile(r"\s*(host|hostaddr|port|dbname|user|password)\s*=|[\w+]{2,}:/")

_DRIVER_OPTIONS: dict[str, dict[str, Any]] = {
    # sqlite3 would begin no transaction before a read or DDL, so `_begin` does.
    "pysqlite": {"timeout": SQLITE_TIMEOUT, "isolation_level": None},
    # Behind pgbouncer, a prepared statement would clash with another client's.
    "psycopg": {"prepare_threshold": None},
}
_NO_RIGHT = "42501"  # the SQL standard's code for a missing privilege

_tables = sa.MetaData()
# One row. Each write raises `revision` first, which makes writers take turns.
HEAD = sa.Table(
    "scce_ledger",
    _tables,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("identity", sa.String(32), primary_key=True),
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
    sa.Column("revision", sa.Integer, nullable=False, index=True),  # of its last change
)
# `forget` sets `row_id`, `cells` and `reason` to NULL, and moves the row to the end.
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
# Version 2 added the tables below, and changed none of those above.
CLASSIFIERS = sa.Table(
    "scce_classifiers",
    _tables,
    sa.Column("digest", sa.String(64), primary_key=True),
    sa.Column("terms", sa.Text, nullable=False),
)
# A voided batch's name becomes [name, id], which frees the name.
VOIDS = sa.Table(
    "scce_voids",
    _tables,
    sa.Column("batch", sa.ForeignKey(BATCHES.c.id), primary_key=True),
    sa.Column("time", sa.String(32), nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
)
# Every classifier's classes, and the labels that users have added.
LABELS = sa.Table(
    "scce_labels",
    _tables,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("label", sa.Text, nullable=False),
)
ERASURES = sa.Table(
    "scce_erasures",
    _tables,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("time", sa.String(32), nullable=False),
    sa.Column("n_rows", sa.Integer, nullable=False),
)
# Version 3 added this one: the queued rows that have no verdict, except in voided batches.
PENDING = sa.Table(
    "scce_pending",
    _tables,
    sa.Column("batch", sa.ForeignKey(BATCHES.c.id), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
)


class Database:
    """The SQLite file or server that holds a ledger. No connection stays open."""

    def __init__(
        self, storage: FilePath | sa.URL, fill_new_tables: Callable[[sa.Connection], None]
    ) -> None:
        """Open the ledger, and create or upgrade its tables if necessary.

        `fill_new_tables` is called within the transaction that does so, to fill the tables
        that an earlier schema lacked.
        """
        url = _read_storage(storage)
        self.is_file = url.get_backend_name() == "sqlite"
        secrets = [key for key in url.query if _SECRET.search(key)]
        # The URL without its secrets, which is safe to show or to pickle.
        self.public_url = url._replace(password=None).difference_update_query(secrets)
        self.name = url.database if self.is_file else self.public_url.render_as_string()
        try:
            self.engine = sa.create_engine(
                url,
                poolclass=sa.NullPool,
                connect_args=_DRIVER_OPTIONS.get(url.get_driver_name(), {}),
                hide_parameters=True,
            )
            self.identity = self._open(fill_new_tables)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise ImportError(
                f"{self.name!r} needs a driver that is not installed ({error}). For "
                "PostgreSQL, install mapie-scce[postgres], and start the URL with "
                "postgresql+psycopg://."
            ) from error
        except sa.exc.DatabaseError as error:
            raise ValueError(
                f"{self.name!r} cannot be opened as a ledger ({error.orig}). Name a "
                "ledger, a new file in a folder that exists, or a server that is running. "
                "A pickled ledger holds no password: set PGPASSWORD. One of an earlier "
                "release must be opened once with the right to write."
            ) from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Yield a connection that sees one state of the ledger."""
        with self._connected() as connection:
            self._begin(connection, writes=False)
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        """Yield a connection and this write's revision, once other writers have finished.

        Nothing is stored unless the caller commits.
        """
        with self._connected() as connection:
            self._begin(connection, writes=True)
            connection.execute(HEAD.update().values(revision=HEAD.c.revision + 1))
            yield connection, connection.execute(sa.select(HEAD.c.revision)).scalar_one()

    def compact(self) -> None:
        """Rewrite the tables, so that nothing that was erased stays in their files."""
        with self.engine.connect() as connection:
            if self.is_file:
                _run_unlocked(connection, "VACUUM")
                when_unlocked(lambda: _empty_log(connection), _LOCK_WAIT)
            elif self.engine.name == "postgresql":
                _postgres.rewrite(connection, [BATCHES, DECISIONS, ENTRIES, PENDING], HEAD)

    def check_ids(self, keys: list[str]) -> None:
        """Refuse IDs that are too long for PostgreSQL's index. `keys` are their JSON."""
        if self.engine.name != "postgresql":
            return
        longest = max(keys, key=len)
        if len(longest) > _MAX_ID_BYTES:  # the JSON is ASCII, so a character is a byte
            raise ValueError(
                f"The ID {longest[:40]}... takes {len(longest):,} bytes, and PostgreSQL "
                f"can index {_MAX_ID_BYTES:,}. Make it a column, and give each row a "
                "shorter ID."
            )

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        """Yield a connection, and turn a missing right into advice."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.ProgrammingError as error:
            if getattr(error.orig, "sqlstate", None) != _NO_RIGHT:
                raise
            raise PermissionError(
                f"This role lacks a right on the ledger {self.name!r} ({error.orig}). Have "
                "the owner GRANT it on all tables and sequences whose names start with "
                "scce_."
            ) from error

    def _begin(self, connection: sa.Connection, *, writes: bool) -> None:
        """Begin a transaction. On a file, take the lock now, so nothing waits later."""
        if self.is_file:
            # Have SQLite overwrite deleted values with zeros.
            _run_unlocked(connection, "PRAGMA secure_delete = ON")
            _run_unlocked(connection, "BEGIN EXCLUSIVE" if writes else "BEGIN")
            # A plain BEGIN takes no lock until the first read, so read something.
            _run_unlocked(connection, "SELECT count(*) FROM sqlite_master")
        elif self.engine.name == "postgresql":
            # A writer must see what the last one stored, and a reader must see one state
            # throughout, whatever the server's default.
            level = "READ COMMITTED" if writes else "REPEATABLE READ"
            connection.execution_options(isolation_level=level)
            if writes:
                _postgres.add_missing_key(connection, HEAD)

    def _open(self, fill_new_tables: Callable[[sa.Connection], None]) -> str:
        """Make or upgrade the ledger in one transaction, and return its identity.

        The identity is a random text that is drawn once, and tells this ledger from others.
        """
        with self.reading() as connection:
            head = self._head(connection)
        if head is not None and head.version == VERSION:
            return head.identity
        with self.engine.connect() as connection:
            self._begin(connection, writes=True)
            if self.engine.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            is_new = self._head(connection) is None  # another process may have been first
            names_before = sa.inspect(connection).get_table_names()
            _tables.create_all(connection)
            if self.engine.name == "postgresql" and not is_new:
                # Whoever could use the ledger before must get rights on its new tables.
                added = [t for t in _tables.sorted_tables if t.name not in names_before]
                _postgres.share_new_tables(connection, added, like=BATCHES.name)
            if is_new:
                first = {"version": VERSION, "identity": uuid.uuid4().hex, "revision": 0}
                connection.execute(HEAD.insert(), first)
            connection.execute(HEAD.update().values(version=VERSION))
            fill_new_tables(connection)
            head = self._head(connection)
            connection.commit()
        return head.identity

    def _head(self, connection: sa.Connection) -> Any:
        """Return the one row of `HEAD`, or None if the database holds no ledger yet.

        Refuse an SQLite file that holds something else, and a ledger of a newer schema.
        """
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


def known_labels(connection: sa.Connection) -> list[Label]:
    """Return the labels that a verdict or an outcome may have, the oldest first."""
    texts = connection.execute(sa.select(LABELS.c.label).order_by(LABELS.c.id)).scalars()
    return list(map(from_json, texts))


def store_labels(connection: sa.Connection, labels: Iterable[Label]) -> bool:
    """Add the labels that are new, and say whether any was."""
    known = known_labels(connection)
    new = [{"label": to_json(k)} for k in dict.fromkeys(labels) if k not in known]
    if new:
        connection.execute(LABELS.insert(), new)
    return bool(new)


def select_in(
    connection: sa.Connection, query: sa.Select, column: sa.Column, values: Iterable[Any]
) -> Iterator[sa.Row]:
    """Yield the rows of `query` whose `column` has one of these values.

    The values are sent in chunks, since a database limits the parameters of one query.
    """
    distinct = list(dict.fromkeys(values))
    for start in range(0, len(distinct), _VALUES_PER_QUERY):
        chunk = distinct[start : start + _VALUES_PER_QUERY]
        yield from connection.execute(query.where(column.in_(chunk))).all()


def _read_storage(storage: FilePath | sa.URL) -> sa.URL:
    """Return the URL of a ledger. No error quotes it, since it may hold a password."""
    if not isinstance(storage, sa.URL) and "://" not in str(storage):
        if _NOT_A_PATH.match(str(storage)) or " password=" in str(storage):
            raise ValueError(
                "This looks like a connection string, and a ledger takes a path or a URL. "
                "Write it as text, such as postgresql+psycopg://user@host/database."
            )
        return sa.URL.create("sqlite", database=os.path.abspath(storage))
    url = None
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(storage if isinstance(storage, sa.URL) else str(storage))
    is_file = url is not None and url.get_backend_name() == "sqlite"
    # An unescaped @ in a password pushes the rest of it into the host or the database.
    if url is None or (not is_file and "@" in f"{url.host}{url.database}"):
        raise ValueError(
            "The ledger's URL cannot be read. Write it as postgresql+psycopg://user@host/"
            "database. In a password, write @ as %40 and / as %2F."
        )
    if is_file and url.database in (None, "", ":memory:"):
        raise ValueError("A ledger in memory would be lost. Give a file's path, or a URL.")
    if url.drivername == "postgres":  # a common spelling, which SQLAlchemy does not know
        return url.set(drivername="postgresql+psycopg")
    return url


def _run_unlocked(connection: sa.Connection, statement: str) -> None:
    """Run a statement on SQLite, and try again for a while if the file is locked."""
    when_unlocked(lambda: connection.exec_driver_sql(statement).close(), _LOCK_WAIT)


def _empty_log(connection: sa.Connection) -> None:
    """Move a write-ahead log into the file, if there is one."""
    is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    if is_blocked:
        # `compact` retries on the words "database is locked", so keep them in the message.
        raise OSError(
            "The database is locked by a reader, so its -wal file still holds what was "
            "erased. Close that reader, and call forget again."
        )
