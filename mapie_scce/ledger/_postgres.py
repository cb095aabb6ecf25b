"""What only a PostgreSQL server needs: rights, replication, and erasing from its files.

PostgreSQL keeps the old version of an updated or deleted row in the table's files. So after
`Ledger.forget`, the erased values are gone only once those files are rewritten.
"""

import time
from collections.abc import Sequence

import sqlalchemy as sa

_PAUSES = (0, 0.25, 0.5, 1, 2, 4)  # seconds before each try to rewrite a table

# A pair (right, role) for each right that is granted on a table.
_GRANTS = sa.text("""
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE pg_class.oid = CAST(:table AS regclass)
""")
# Not 0 if a table is published for replication, has no index, and this role may alter it.
_IS_PUBLISHED_WITHOUT_KEY = sa.text("""
    SELECT count(*) FROM pg_publication_tables JOIN pg_class ON relname = tablename
    WHERE pg_class.oid = to_regclass(:table) AND NOT relhasindex
        AND pg_has_role(relowner, 'USAGE')
""")
# VACUUM FULL drops only the row versions that no open transaction can still see, and stores
# the ID of the oldest such transaction as the table's `relfrozenxid`. If that ID is younger
# than the transaction `erasure`, the erased values are gone: the table `is_clean`.
# `is_ours` says whether the current role has the owner's rights, which VACUUM needs.
_STATE = sa.text("""
    SELECT age(relfrozenxid) < age(CAST(:erasure AS xid)) AS is_clean,
        pg_has_role(relowner, 'USAGE') AS is_ours,
        relowner::regrole::text AS owner
    FROM pg_class WHERE oid = CAST(:table AS regclass)
""")


def share_new_tables(connection: sa.Connection, new: Sequence[sa.Table], like: str) -> None:
    """Give every role the rights on the `new` tables that it has on the table `like`."""
    grants = connection.execute(_GRANTS, {"table": like}).all()
    for table in new:
        for right, role in grants:  # the server has quoted the role
            _run(connection, f"GRANT {right} ON {table.name} TO {role}")
            # An insert also draws the next `id` from the table's sequence.
            if right == "INSERT" and "id" in table.c:
                _run(connection, f"GRANT USAGE ON {table.name}_id_seq TO {role}")


def add_missing_key(connection: sa.Connection, table: sa.Table) -> None:
    """Add the primary key that earlier releases left out, if replication needs it.

    PostgreSQL refuses to update a table that has no key and is published for logical
    replication. Only the table's owner can add the key, so for other roles this does
    nothing.
    """
    if connection.execute(_IS_PUBLISHED_WITHOUT_KEY, {"table": table.name}).scalar():
        (key,) = table.primary_key
        _run(connection, f"ALTER TABLE {table.name} ADD PRIMARY KEY ({key.name})")


def rewrite(connection: sa.Connection, tables: Sequence[sa.Table], head: sa.Table) -> None:
    """Rewrite the files of `tables`, so that the values erased from them are really gone.

    Call this after the erasure is committed. `head` is the ledger's one-row table, which
    every writing transaction updates. It is only read here, to identify the erasure.

    The old values survive a rewrite while an older transaction is open, so each table is
    tried several times. Raise OSError if they still remain after the last try, and
    PermissionError if they remain in a table that this role may not rewrite.
    """
    # VACUUM cannot run inside a transaction.
    connection.execution_options(isolation_level="AUTOCOMMIT")
    # The system column `xmin` is the ID of the transaction that last wrote a row. For the
    # row of `head`, that is the erasure or a later write.
    erasure_id = _run(connection, f"SELECT xmin::text FROM {head.name}").scalar_one()
    remaining = [table.name for table in tables]
    for pause in _PAUSES:
        time.sleep(pause)
        for name in list(remaining):
            # FULL writes a new file. ANALYZE renews the planner's statistics, which hold
            # sample values too. SKIP_LOCKED leaves a busy table for the next try, since
            # waiting for its lock would stall every other job behind this one.
            _run(connection, f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {name}")
            state = connection.execute(_STATE, {"table": name, "erasure": erasure_id}).one()
            if state.is_clean:
                remaining.remove(name)
            elif not state.is_ours:
                raise PermissionError(
                    f"{_what_remains(remaining)} Only their owner, {state.owner}, can "
                    "rewrite those. As that role, call forget([])."
                )
        if not remaining:
            return
    raise OSError(
        f"{_what_remains(remaining)} An older transaction is still open on this server, as "
        "for an idle reader, a backup or a replica. Find it in pg_stat_activity or "
        "pg_replication_slots. When it has ended, call forget([])."
    )


def _what_remains(tables: list[str]) -> str:
    return (
        "The people are erased from what the ledger returns, but their IDs and values are "
        f"still in the server's files for the tables {tables}."
    )


def _run(connection: sa.Connection, statement: str) -> sa.CursorResult:
    """Execute raw SQL. Each % is doubled, or the driver would read it as a placeholder."""
    return connection.exec_driver_sql(statement.replace("%", "%%"))
