"""The pieces around Prefect's server that need none to be started."""

import fcntl
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from agentcanvas_flows import InputError
from agentcanvas_flows.files import locked
from agentcanvas_flows.flows import database, server_process
from agentcanvas_flows.paths import noted_server, server_note


def test_a_write_that_met_another_is_made_again_with_its_body(tmp_path, monkeypatch):
    file, conflicts = tmp_path / "db", [3]

    async def write(request):
        body = await request.body()
        with closing(sqlite3.connect(file, isolation_level=None)) as ours:
            ours.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (x)")
            ours.execute("BEGIN").execute("SELECT * FROM t").fetchall()
            if conflicts[0]:
                conflicts[0] -= 1
                with closing(sqlite3.connect(file)) as theirs, theirs:
                    theirs.execute("INSERT INTO t VALUES (1)")
            ours.execute("INSERT INTO t VALUES (?)", [body])
        return Response(body)

    handlers = {Exception: lambda *_: Response(status_code=503)}
    app = Starlette(routes=[Route("/", write, methods=["POST"])], exception_handlers=handlers)
    client = TestClient(server_process.RetryingWhenBusy(app), raise_server_exceptions=False)
    assert (client.post("/", content=b"run").content, conflicts) == (b"run", [0])
    conflicts[0] = 10**6
    monkeypatch.setattr(server_process, "_BUSY_PATIENCE_S", 0.05)
    assert client.post("/", content=b"run").status_code == 503


def test_only_a_start_that_must_migrate_waits_for_the_lock_and_not_for_ever(tmp_path, monkeypatch):
    file, versions = tmp_path / "prefect.db", []

    def migrate():
        versions.append(len(versions))
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS alembic_version (v)")

    monkeypatch.setattr(database, "MIGRATION_WAIT_S", 0.1)
    database.migrate_once(file, "3.9", migrate)
    with locked(tmp_path / "prefect.db.lock"):
        database.migrate_once(file, "3.9", migrate)
        with pytest.raises(InputError, match=r"has held .*prefect\.db\.lock"):
            database.migrate_once(file, "3.10", migrate)
    file.unlink()
    database.migrate_once(file, "3.9", migrate)
    assert versions == [0, 1]


def test_two_machines_never_share_the_database_or_an_address(tmp_path, monkeypatch):
    with database.used_by_this_host(tmp_path), database.used_by_this_host(tmp_path):
        other = (tmp_path / "agentcanvas-hosts/node7").open("a+")
    with other, pytest.raises(InputError, match="machine node7 is using"):
        fcntl.flock(other, fcntl.LOCK_SH)
        database.used_by_this_host(tmp_path).__enter__()
    with database.used_by_this_host(tmp_path):
        monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
        server_note().write_text('{"host": "node7", "addresses": {"api_url": "http://127.0.0.1"}}')
        assert noted_server() is None


def test_the_server_can_be_started_before_prefect_is_imported():
    code = "import sys, agentcanvas_flows.flows.launching; print('prefect' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
