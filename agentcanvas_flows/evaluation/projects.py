"""Finding a stored run's project again: where it has moved, or restored from the run's copies."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from pydantic import JsonValue

from ..errors import InputError
from ..files import write_json
from ..graph.model import Graph
from ..graph.storage import parse_graph, read_graph
from ..keys import MASK
from ..llm.profiles import PROFILE_VARIABLE, ProfileStore, storable
from ..paths import using_variables
from ..reads import RESTORED_VARIABLE, using_restored, version_of
from ..runs.folder import RunFolder
from ..runs.hashes import SMALL_FILE_BYTES, file_hash, small_file_hash
from ..runs.inputs import ABSENT, InputFile, Inputs, model_of, profile_name, some
from .provenance import import_path, with_texts
from .request import EvalRequest
from .sealing import SOURCES

_ACTIVE = "(active)"


@dataclass
class Project:
    """The working folder, import path and active profile that a run is planned and played with."""

    folder: Path
    import_path: list[str]
    variables: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def entered(self) -> Iterator[None]:
        variables = self.variables | {"PYTHONPATH": os.pathsep.join(self.import_path)}
        search_path = sys.path.copy()
        sys.path[:0] = [folder for folder in self.import_path if folder not in sys.path]
        root = self.variables.get(RESTORED_VARIABLE)
        restored = using_restored(root) if root else nullcontext()
        try:
            with using_variables(variables), chdir(self.folder), restored:
                yield
        finally:
            sys.path[:] = search_path

    def workspace_for(self, stored: str) -> str:
        """Return the stored workspace; or the default one, which alone may be absent."""
        is_default = Path(stored).name == "workspace" and not Path(stored).is_dir()
        return str(self.folder.resolve() / "workspace") if is_default else stored


@dataclass(frozen=True)
class Move:
    """A project that was in the folder `old`, and is in `new`."""

    old: Path = Path("/")
    new: Path = Path("/")

    @classmethod
    def of(cls, folder: RunFolder, inputs: list[Inputs], request: EvalRequest) -> Move:
        """Return the move under which most of the run's own files and folders exist."""
        stored, first = folder.spec.request, inputs[0] if inputs else Inputs()
        named = (folder.spec.graph_path, stored.graph_name, stored.workspace, stored.data)
        known = [*filter(None, named), *(path for path in first.files if path.endswith(".py"))]
        moves = [
            cls._between(stored.workspace, request.workspace),
            cls._between(stored.out, str(folder.path.parents[1])),
            cls(),
            cls._between(first.places.get("cwd"), str(Path.cwd())),
        ]

        def found(move: Move) -> int:
            return sum(_exists(move._moved(path)) for path in known)

        return max(filter(None, moves), key=found)

    @classmethod
    def _between(cls, old: str | None, new: str | None) -> Move | None:
        if not old or not new or old == new:
            return None
        before, after = Path(old), Path(new)
        while before.name and before.name == after.name:
            before, after = before.parent, after.parent
        return cls(before, after)

    def _moved(self, text: str) -> str:
        is_inside = text.startswith("/") and Path(text).is_relative_to(self.old)
        return str(self.new / Path(text).relative_to(self.old)) if is_inside else text

    def path(self, text: str) -> str:
        """Return where a path of the run is now. Any other text is returned as it is."""
        moved = text if self.old == self.new else self._moved(text)
        return moved if _exists(moved) or _exists(str(Path(moved).parent)) > _exists(text) else text

    def project(self, inputs: list[Inputs]) -> Project:
        """Return the run's project, with the current folder if its own is gone."""
        places = {role: self.path(p) for role, p in (inputs[0].places if inputs else {}).items()}
        own = [place for role, place in places.items() if role.startswith("import path")]
        folder = Path(places.get("cwd", "."))
        return Project(
            folder.resolve() if folder.is_dir() else Path.cwd(),
            list(dict.fromkeys([*import_path(), *filter(_exists, own)])),
        )


def _exists(text: str) -> bool:
    """Return whether a path exists, or the file of a function agent's FILE.py:NAME."""
    return any(map(os.path.exists, (text, text.rpartition(":")[0])))


@dataclass
class Restored:
    """A run's files in a temporary folder, each below its original absolute path."""

    folder: tempfile.TemporaryDirectory[str]
    project: Project
    request: EvalRequest
    graph: Graph


async def restore(
    run: RunFolder, inputs: list[Inputs], request: EvalRequest, move: Move, extra: Sequence[Path]
) -> Restored:
    """Write out a run's copies, and link the files that it did not copy.

    It raises InputError, naming them, for those that are not found with the same content.
    """
    if not inputs:
        raise InputError(f"Run {run.spec.rerun_of} has lost its inputs.jsonl.")
    temporary = tempfile.TemporaryDirectory(prefix="agentcanvas-rerun-")
    root, places = Path(temporary.name).resolve(), inputs[0].places

    def inside(path: str) -> Path:
        return root / os.path.normpath(f"/{path}").lstrip("/")

    here = {"cwd": str(Path.cwd()), "workspace": str(request.workspace)}
    here |= {"data": request.data} if request.data else {}
    offered = [f for given in extra for f in ([given] if given.is_file() else given.rglob("*"))]
    files, missing = _files_of(inputs), []
    for path, file in files.items():
        inside(path).parent.mkdir(parents=True, exist_ok=True)
        if (copy := _copy_of(run, file)) is not None:
            inside(path).write_bytes(copy)
            inside(path).chmod(0o755 if copy.startswith(b"#!") else 0o644)
            continue
        candidates = [move.path(path), *inputs[0].paths_in(path, here), *map(str, offered)]
        if found := await _with_content(candidates, file):
            inside(path).symlink_to(found)
        elif not any(path in each.written for each in inputs):
            missing.append(f"{path} ({file.size:,} bytes)")
    if missing:
        raise InputError(
            f"Run {run.spec.rerun_of} needs files that its folder has no copy of, and that are "
            f"missing or have changed: {some(missing)}. Put them back, or give their new place "
            "with --file or --data."
        )
    own = {role: inside(place) for role, place in places.items() if role not in ("out", "data")}
    for folder in (*own.values(), *(inside(path).parent for path in inputs[0].written)):
        folder.mkdir(parents=True, exist_ok=True)
    for listed, names in inputs[0].listed.items():
        for name in (n for n in names if f"{listed}/{n}" not in inputs[0].written):
            _stand_in(inside(f"{listed}/{name}"), is_folder=name.endswith("/"))
    active = _write_profiles(own.get("overlay", own["workspace"]), inputs, request)
    folders = [str(place) for role, place in own.items() if role.startswith("import path")]
    # A package that was installed as editable is found without PYTHONPATH.
    packages = {inside(path).parent for path in files if path.endswith("/__init__.py")}
    packages = {each for each in packages if not each.is_relative_to(own["workspace"] / "nodesets")}
    folders += sorted(str(each.parent) for each in packages if each.parent not in packages)
    named = {text for each in inputs for text in each.named if text.startswith(("/", "~"))}

    def restored(text: str) -> str:
        path = os.path.expanduser(text)  # noqa: PTH111
        if text in named or (text.startswith("/") and text in search_paths):
            return str(inside(path))
        # A hook's command names its script among other words.
        return " ".join(str(inside(w)) if w in named else w for w in text.split(" "))

    stored = read_graph(run.path / "graph.json")
    codes = (node.config.get("python") for _, node in stored.walk())
    search_paths = {
        p for code in codes if isinstance(code, dict) for p in code.get("search_path", ())
    }
    overlay = own.get("overlay")
    fields = {"workspace": str(own["workspace"]), "active_workspace_dir": overlay and str(overlay)}
    return Restored(
        temporary,
        Project(
            own["cwd"],
            [*folders, *import_path()],
            {PROFILE_VARIABLE: active, RESTORED_VARIABLE: str(root)},
        ),
        request.model_copy(update=fields),
        parse_graph(with_texts(stored.to_dict(), restored), run.spec.graph_name),
    )


def _stand_in(path: Path, is_folder: bool) -> None:
    """Have a listing show what the run saw there and did not read. Such a file cannot be read."""
    with suppress(FileExistsError, NotADirectoryError):
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        # An empty one of these would be loaded.
        if not is_folder and path.suffix != ".py" and path.name != "profiles.json":
            path.touch(0o200, exist_ok=False)


def _files_of(inputs: list[Inputs]) -> dict[str, InputFile]:
    """Return the files of all the starts of a run, by their paths in the first."""
    files: dict[str, InputFile] = {}
    for each in inputs:
        for path, file in each.files.items():
            paths = each.paths_in(path, inputs[0].places) if each is not inputs[0] else [path]
            if file.hash != ABSENT and files.keys().isdisjoint(paths):
                files[paths[0]] = file
    return files


def _copy_of(run: RunFolder, file: InputFile) -> bytes | None:
    path = run.path / SOURCES / (file.copied_as or "")
    content = path.read_bytes() if file.copied_as and path.is_file() else None
    return content if content is not None and small_file_hash(content) == file.hash else None


async def _with_content(paths: list[str], file: InputFile) -> Path | None:
    for path in paths:
        version = version_of(path)
        # A small file's size changes with its line endings.
        may_match = version is not None and (
            version[1] == file.size or version[1] <= SMALL_FILE_BYTES
        )
        if may_match and await file_hash(path, version) == file.hash:
            return Path(path).resolve()
    return None


def _write_profiles(workspace: Path, inputs: list[Inputs], request: EvalRequest) -> str:
    """Write the stored profiles to the workspace. Return the name of the active one, if any."""
    profiles = {name: profile for each in inputs for name, profile in each.profiles.items()}
    for name in (name for name, profile in profiles.items() if MASK in str(profile)):
        current = ProfileStore.read([Path(str(request.workspace))]).profiles.values()
        same = [each for each in current if model_of(storable(each)) == model_of(profiles[name])]
        if not same:
            raise InputError(
                f"The run does not hold the key in {profile_name(name)}. Give --workspace a "
                "folder whose profiles.json has that profile."
            )
        profiles[name] = cast(dict[str, JsonValue], same[0])
    if profiles:
        named = {name or _ACTIVE: profile for name, profile in profiles.items()}
        write_json(workspace / "profiles.json", {"profiles": named})
    return _ACTIVE if "" in profiles else ""
