"""Prefect's SQLite file: which machine may use it, migrating it once, and telling of damage."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from ..files import locked
from ..paths import host_name

FILE = "prefect.db"
MIGRATION_WAIT_S = 120.0
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def used_by_this_host(home: Path) -> Iterator[None]:
    """Keep other machines off the database. Two would corrupt it, as SQLite shares memory."""
    folder, fix = home / "agentcanvas-hosts", "Set PREFECT_HOME to a folder on a local disk."
    with ExitStack() as holding:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            holding.enter_context(locked(folder / host_name(), shared=True))
            for other in (file for file in folder.iterdir() if file.name != host_name()):
                with locked(other, wait_s=0) as unused:
                    if not unused:
                        raise InputError(f"The machine {other.name} is using {home / FILE}. {fix}")
        except OSError as error:
            cause = f"Prefect's folder {home} cannot be written: {error.strerror}."
            raise InputError(f"{cause} {fix}") from None
        yield


def migrate_once(file: Path, prefect_version: str, migrate: Callable[[], None]) -> None:
    """Migrate the database if it is not current. Only then is the lock taken, so few wait."""
    file.parent.mkdir(parents=True, exist_ok=True)
    note, lock = (file.with_name(f"{file.name}.{ending}") for ending in ("migrated", "lock"))

    def is_current() -> bool:
        return note.exists() and note.read_text() == f"{prefect_version} {check(file)}"

    if is_current():
        return
    # Two servers that migrate one database at once corrupt it.
    with locked(lock, MIGRATION_WAIT_S) as held:
        if not held:
            raise InputError(
                f"Another process has held {lock} for {MIGRATION_WAIT_S:g} s, to upgrade Prefect's "
                "database. End that process, or set PREFECT_HOME to another folder."
            )
        check(file)
        if not is_current():
            migrate()
            note.write_text(f"{prefect_version} {check(file)}")


def check(file: Path, thoroughly: bool = False) -> str | None:
    """Return the schema's revision, if it has one. Raise InputError if the file is damaged."""
    if not file.exists():
        return None
    try:
        with closing(sqlite3.connect(file, timeout=30)) as connection:
            if not thoroughly or connection.execute("PRAGMA quick_check").fetchone()[0] == "ok":
                return str(connection.execute("SELECT * FROM alembic_version").fetchall())
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF not in _DAMAGE:
            return None
    raise InputError(
        f"Prefect's database {file} is damaged. Move it away with its -wal and -shm files, and a "
        "new one is made. Your results are in the run folders, and are not affected."
    )


def copy(file: Path, to: Path) -> None:
    """Copy the database if that is possible. It is only a view of the run."""
    if file.exists():
        with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(file)) as connection:
            to.unlink(missing_ok=True)
            connection.execute("VACUUM INTO ?", [str(to)])
