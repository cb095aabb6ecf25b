"""Each test of the ledger runs on SQLite, and on a PostgreSQL server of its own."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

import mapie_scce as ms

from ..helpers import approve, estimating, loans, unavailable
from ..pages.conftest import browser, visit  # noqa: F401


@pytest.fixture(scope="session")
def postgres_port():
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    if found[-1] is None:
        unavailable("a PostgreSQL server")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [
                Path(found[-1]).with_name(program),
                "-D",
                f"{folder}/data",
                *arguments,
            ]
            subprocess.run(
                command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
            )

        run("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start")
        yield port
        run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "ledger.db")
    server = f"tests@127.0.0.1:{request.getfixturevalue('postgres_port')}"
    name = f"ledger_{uuid.uuid4().hex}"
    with psycopg.connect(f"postgresql://{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql+psycopg://{server}/{name}"


@pytest.fixture(scope="session")
def clf():
    return ms.ConformalSelectiveClassifier(
        approve, coverage=0.8, confidence=estimating(fit_queries=1000), random_state=0
    ).fit(*loans(1200))
