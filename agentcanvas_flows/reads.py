"""Noting which files a lane or a host reads and writes, through Python's audit hook.

Each note is a line of JSON in a journal, which the run's own process follows. Runs on Python 3.8.
"""

from __future__ import annotations

import builtins
import io

# Paths stay strings here, because the hook runs at every `open`.
# ruff: noqa: PTH100, PTH110, PTH111, PTH116, PTH118, PTH119, PTH120
import json
import os
import re
import site
import stat
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import source_from_cache
from types import SimpleNamespace
from typing import Any, Callable, Iterator, NamedTuple, Optional, Sequence, Tuple
from urllib.parse import unquote, urlsplit

from .keys import remember_those_in
from .paths import BUNDLED, cache_dir, prefect_home

JOURNAL_VARIABLE = "AGENTCANVAS_READS"
# In a rerun: the folder that holds the run's files, each below its original absolute path.
RESTORED_VARIABLE = "AGENTCANVAS_RESTORED"
# A file's inode, size and two times, or None if there is no such file.
Version = Optional[Tuple[int, int, int, int]]
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/var/run", "/var/cache", "/System", "/nix")
_OF_A_PREFIX = ("lib", "lib64", "bin", "sbin", "share", "include", "etc", "ssl", "conda-meta")
# The hidden entries of a home that hold programs, caches, tools' settings and credentials.
_OF_A_HOME = re.compile(
    r"\.(cache|local|config|conda|pyenv|nv|triton|cupy|keras|matplotlib|ipython|jupyter|aws|azure|"
    r"ssh|kube|docker|huggingface|mujoco|\w*(rc|config|history|authority))$"
)
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "NUMBA_CACHE_DIR")
_NEVER_INPUTS = ("site-packages", "dist-packages", "__pycache__", ".git", ".egg-info", ".dist-info")
_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".js", ".mjs", ".rb", ".pl", ".jq", ".awk")
# Files' times come from a clock that lags by up to one tick of the kernel.
_TICK_NS = 10_000_000
_SEARCHED_BYTES = 2**16
_MOST_LISTINGS, _MOST_LISTED = 200, 1000
# These list a folder for whoever calls them.
_LISTERS = ("os", "glob", "pathlib", "pathlib._local", "pathlib._abc", __name__)
# Variables that name a place to work in, and choose no file.
_PLACE_VARIABLES = ("PWD", "OLDPWD", "HOME", "TMPDIR", "PYTHONPATH", "AGENTCANVAS_DATA")


class Note(NamedTuple):
    # read; update, which opens a file for reading and writing; write; mkdir; list; or profile.
    kind: str
    # An absolute path, or the name of an LLM profile.
    name: str
    # A file's Version, the names in a folder, or the profile.
    value: Any = None
    # Whether the file was made or changed during the episode that reads it.
    is_fresh: bool = False
    # How an environment variable names the file that an episode reads, as in "$MODELS/head.pt".
    variable: str = ""


def version_of(path: str) -> Version:
    """Return what changes whenever the file's content does."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if is_file else None


def is_script(path: str) -> bool:
    """Return whether a word of a command names a program of the user's, and not its data."""
    return version_of(path) is not None and (
        path.endswith(_SCRIPT_ENDINGS) or os.access(path, os.X_OK)
    )


class Scope:
    """Tells the user's files from those of installed packages, the system and caches."""

    def __init__(self, own_folders: Sequence[str], run_folder: str) -> None:
        self._home = os.path.expanduser("~")
        prefixes = {sys.prefix, sys.base_prefix, "/", "/usr", "/usr/local"}
        others = [os.path.join(prefix, name) for prefix in prefixes for name in _OF_A_PREFIX]
        others += [*_SYSTEM, site.getusersitepackages(), str(cache_dir()), str(prefect_home())]
        others += [os.path.dirname(__file__), str(BUNDLED / "nodesets"), run_folder]
        others += filter(None, map(os.environ.get, _CACHE_VARIABLES))
        # The innermost folder decides, so that a project may lie in a cache or a hidden folder.
        self._known = dict.fromkeys(
            ["/", "//", "/dev/shm", "/run/media", os.path.abspath(".")], True
        )
        self._known.update(dict.fromkeys(map(os.path.abspath, others), False))
        self._known.update(dict.fromkeys(own_folders, True))

    def __contains__(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if folder not in self._known:
            self._known[folder] = folder in self and not is_cache(folder)
        is_other = name.endswith(_NEVER_INPUTS) or (folder == self._home and _OF_A_HOME.match(name))
        return self._known[folder] and not is_other


def is_cache(folder: str) -> bool:
    """Return whether the folder has the standard mark of a cache."""
    return os.path.exists(os.path.join(folder, "CACHEDIR.TAG"))


class _Journal:
    def __init__(self, path: str, own_folders: Sequence[str]) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.own_folders = own_folders
        self.notes: list[Note] = []
        # Inside `listening`, it also gets the notes that are not new.
        self.heard: set[tuple[str, str]] | None = None
        self._scope = Scope(own_folders, run_folder=os.path.dirname(os.path.dirname(path)))
        self._noted: dict[tuple[str, str], Any] = {}
        self.episode_began_ns = sys.maxsize
        # The names of environment variables, by the paths in them. Known from the first episode.
        self.variables: dict[str, str] | None = None
        self._listed: set[str] = set()
        self.handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": lambda _, file, *rest: self.file("read", file),
            "ctypes.dlopen": lambda file: self.file("read", file if "/" in str(file) else None),
            "sqlite3.connect": self._connect,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "subprocess.Popen": self._spawn,
            "os.mkdir": lambda path, *_: self.file("mkdir", None if os.path.exists(path) else path),
            "os.remove": lambda path, at: self.file("write", path if at in (None, -1) else None),
            "os.truncate": lambda path, _: self.file("write", path),
            "os.rename": self._rename,
            "os.link": lambda _, path, *rest: self.file("write", path),
            "os.symlink": lambda _, path, *rest: self.file("write", path),
        }

    def add(self, note: Note) -> None:
        if self.heard is not None:
            self.heard.add(note[:2])
        if self._noted.get(note[:2], self) != note.value:
            # It comes first: if it cannot be written, the file must not be read unnoticed.
            os.write(self._file, json.dumps(note).encode() + b"\n")
            self._noted[note[:2]] = note.value
            self.notes.append(note)

    def file(self, kind: str, given: Any) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(given))
        if "\0" in path or path not in self._scope or ("write", path) in self._noted:
            return
        if kind in ("write", "mkdir"):
            self.add(Note(kind, path))
            return
        version = version_of(path)
        if version is not None or not os.path.exists(path):
            is_fresh = version is not None and version[3] >= self.episode_began_ns
            is_new = (kind, path) not in self._noted
            self.add(Note(kind, path, version, is_fresh, self._variable_of(path)))
            # The code may print a key that it reads.
            if is_new and kind == "read" and version and version[1] <= _SEARCHED_BYTES:
                with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
                    remember_those_in(file.read(), os.path.basename(path))

    def _variable_of(self, path: str) -> str:
        place = path
        while self.variables and place.strip("/"):
            if place in self.variables:
                return f"${self.variables[place]}{path[len(place) :]}"
            place = os.path.dirname(place)
        return ""

    def _connect(self, database: Any) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            kind = "read" if "mode=ro" in database else "update"
            self.file(kind, unquote(urlsplit(database).path))
        else:
            self.file("update", database)

    def _list(self, given: Any) -> None:
        """Note what the user's own code finds in a folder, since it may choose among that."""
        if isinstance(given, int) or len(self._listed) >= _MOST_LISTINGS:
            return
        folder, frame = os.path.abspath(os.fsdecode(given or ".")), sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__") in _LISTERS:
            frame = frame.f_back
        caller = frame.f_code.co_filename
        is_users = caller in self._scope if caller[:1] == "/" else caller in ("<stdin>", "<string>")
        if is_users and folder not in self._listed and f"{folder}/*" in self._scope:
            self._listed.add(folder)
            names = _names_in(folder)
            if names is not None and len(names) <= _MOST_LISTED:
                self.add(Note("list", folder, names))

    def _open(self, path: Any, mode: Any, flags: int) -> None:
        access = flags & os.O_ACCMODE
        if access == os.O_WRONLY or flags & (os.O_TRUNC | os.O_EXCL):
            self.file("write", path)
        elif access == os.O_RDWR:
            self.file("update", path)
        elif isinstance(path, str) and path.endswith(".pyc") and "__pycache__" in path:
            with suppress(ValueError):
                self._import(source_from_cache(path), path)
        else:
            self.file("read", path)

    def _import(self, source: str, bytecode: str) -> None:
        self.file("read", source)
        if os.path.abspath(source) in self._scope:
            written, compiled = version_of(source), version_of(bytecode)
            # Python matches the two by size and whole seconds, and could run the code of before
            # a quick edit. This error makes it read the source.
            if written and compiled and written[3] >= compiled[2]:
                raise FileNotFoundError(bytecode)

    def _rename(self, old: Any, new: Any, *_: Any) -> None:
        self.file("write", old)
        self.file("write", new)

    def _spawn(self, program: Any, words: Any, folder: Any, _: Any) -> None:
        """Note the scripts that a command names, since another process passes no hook."""
        for word in [words] if isinstance(words, (str, bytes, os.PathLike)) else words:
            for part in {os.fsdecode(word), *os.fsdecode(word).split()[:50]}:
                path = os.path.join(os.fsdecode(folder or ""), part)
                if is_script(path):
                    self.file("read", path)


_journal: _Journal | None = None
_for_good = ExitStack()


def begin_noting(own_folders: Sequence[str]) -> None:
    """From now on, note this process's files in the journal that its parent has named, if any."""
    global _journal
    if _journal is None and os.environ.get(JOURNAL_VARIABLE):
        data = os.environ.get("AGENTCANVAS_DATA")
        _journal = _Journal(os.environ[JOURNAL_VARIABLE], [*own_folders, *filter(None, [data])])
        events = frozenset(_journal.handlers)

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in events and _journal is not None:
                _journal.handlers[event](*arguments)

        sys.addaudithook(hook)
        if os.environ.get(RESTORED_VARIABLE):
            _for_good.enter_context(using_restored(os.environ[RESTORED_VARIABLE]))


@contextmanager
def listening() -> Iterator[set[tuple[str, str]]]:
    """Give the kind and the name of each note that the block makes, or has made before."""
    heard: set[tuple[str, str]] = set()
    journal: Any = _journal or SimpleNamespace()
    journal.heard = heard
    try:
        yield heard
    finally:
        journal.heard = None


def notes_so_far() -> list[Note]:
    return list(_journal.notes) if _journal else []


def continue_noting(path: str, of_loading: Sequence[Note]) -> None:
    """Begin another run's journal with the notes of what is still loaded."""
    global _journal
    earlier, _journal = _journal, None
    if earlier is None:
        return
    os.close(earlier._file)
    os.environ[JOURNAL_VARIABLE] = path
    journal = _Journal(path, earlier.own_folders)
    for note in of_loading:
        journal.add(note._replace(is_fresh=False))
    journal._listed = {note.name for note in of_loading if note.kind == "list"}
    _journal = journal


def still_hold(notes: Sequence[Note]) -> bool:
    """Return whether the files and folders of these notes are as they were found."""
    made = {note.name for note in notes if note.kind in ("write", "mkdir")}
    for kind, path, value, *_ in notes:
        if kind in ("read", "update") and version_of(path) != value:
            return False
        if kind == "list":
            names = set(_names_in(path) or ()) ^ set(value)
            if any(os.path.join(path, name.rstrip("/")) not in made for name in names):
                return False
    return True


def _names_in(folder: str) -> list[str] | None:
    try:
        with os.scandir(folder) as entries:
            return sorted(e.name + "/" * e.is_dir() for e in entries if e.name[0] != ".")
    except (OSError, ValueError):
        return None


@contextmanager
def using_restored(root: str) -> Iterator[None]:
    """Have `open` and `import` give a rerun's copy of a file that is named by its whole path."""
    usual = builtins.open

    def open_restored(file: Any, *arguments: Any, **keywords: Any) -> Any:
        path = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""
        is_restored = path.startswith("/") and os.path.exists(root + os.path.normpath(path))
        return usual(root + os.path.normpath(path) if is_restored else file, *arguments, **keywords)

    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        entries = map(os.path.abspath, sys.path if path is None else path)
        folders = [each for entry in entries for each in (root + entry, entry)]
        spec = PathFinder.find_spec(name, folders, target)
        return spec if spec and (spec.origin or "").startswith(root) else None

    finder = SimpleNamespace(find_spec=find_spec)
    builtins.open = io.open = open_restored
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        builtins.open = io.open = usual
        sys.meta_path.remove(finder)


def note_episode() -> None:
    """Note that an episode begins."""
    if _journal is not None:
        _journal.episode_began_ns = time.time_ns() - _TICK_NS
        if _journal.variables is None:
            _journal.variables = {
                os.path.abspath(os.path.expanduser(value)): name
                for name, value in sorted(os.environ.items())
                if value.strip("0123456789") and name not in _PLACE_VARIABLES
            }


def note_profile(name: str, profile: Callable[[], dict[str, Any]]) -> None:
    """Note that an LLM profile is used. `profile` gives it without its keys."""
    if _journal is not None and ("profile", name) not in _journal._noted:
        _journal.add(Note("profile", name, profile()))
