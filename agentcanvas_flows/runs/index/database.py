"""Connections to the index: short waits, one writer at a time, and the current schema."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from ...errors import MissingExtraError, describe
from .location import Location, UnusableIndexError
from .tables import REVISIONS, VERSION_TABLE

WAIT_S = 4
MIGRATIONS = Path(__file__).parent / "migrations"
# Any number will do, as long as every writer takes the same PostgreSQL advisory lock.
WRITE_LOCK = 0x6163_666C_6F77
# A missing table or column gives SQLITE_ERROR.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# Alembic keeps the migration in progress in module globals.
_migrating = threading.Lock()


class Database:
    """The index's database. It holds no connection between transactions, so needs no closing."""

    def __init__(self, location: Location) -> None:
        self._location, self._url = location, _parse(location)
        with self._explained():
            self._engine = _engine(self._url)
        with self.transaction() as connection:
            current = self._is_current(connection)
        if not current:
            self._migrate()

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.begin() as connection:
            execute = connection.exec_driver_sql
            if connection.dialect.name == "sqlite":
                execute("PRAGMA foreign_keys = ON")
                # Explicit, since the driver begins no transaction for a change of schema.
                execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            elif connection.dialect.name == "postgresql":
                execute(f"SET LOCAL lock_timeout = '{WAIT_S}s'")
                if writing:
                    execute(f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")
            yield connection

    def _is_current(self, connection: sa.Connection) -> bool:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return False
        revision = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if revision is not None and revision not in REVISIONS:
            cause = f"its schema {revision} is newer than {REVISIONS[-1]}, the last known here"
            raise UnusableIndexError(self._location, f"{cause}. Upgrade agentcanvas-flows")
        return revision == REVISIONS[-1]

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with _migrating, self.transaction(writing=True) as connection:
            # Another process may have done it while this one waited.
            if not self._is_current(connection):
                config.attributes["connection"] = connection
                command.upgrade(config, "head")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnusableIndexError:
            raise
        except Exception as error:  # noqa: BLE001 - each driver has errors of its own
            # The driver's own error leaves out the statement and its values.
            cause = getattr(error, "orig", None) or error
            if isinstance(cause, ImportError) and cause.name == "psycopg":
                cause = MissingExtraError("PostgreSQL", "postgres")
            text = describe(cause)
            for secret in (self._url.password, *self._url.normalized_query.get("password", ())):
                text = text.replace(secret, "***") if secret else text
            damaged = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
            raise UnusableIndexError(
                self._location, text.splitlines()[0], damaged and self._location.is_own_file
            ) from None


def _parse(location: Location) -> sa.URL:
    if location.is_own_file:
        return sa.URL.create("sqlite", database=str(location.file))
    try:
        url = sa.make_url(location.url)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # After a bare @ the rest of a password is taken for the host, which drivers print.
    if url is None or (url.password and location.url.count("@") > 1):
        shape = "postgresql://USER:PASSWORD@HOST/DATABASE, with any other @ written as %40"
        raise UnusableIndexError(location, f"expected a URL such as {shape}")
    plain_postgres = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if plain_postgres else url


def _engine(url: sa.URL) -> sa.Engine:
    waits: dict[str, int] = {}
    if url.get_backend_name() == "sqlite":
        waits = {"timeout": WAIT_S}
    elif url.drivername.startswith("postgresql+psycopg"):
        waits = {"connect_timeout": WAIT_S, "tcp_user_timeout": WAIT_S * 1000}
        waits |= {"keepalives_idle": WAIT_S, "keepalives_interval": 1}
    unset = {name: value for name, value in waits.items() if name not in url.query}
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args=unset)
