"""What a run reads is observed, and two versions of it never share a score."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

import agentcanvas_flows as acf
from agentcanvas_flows.reads import Scope, version_of
from agentcanvas_flows.runs import hashes
from agentcanvas_flows.runs.inputs import InputFile, Inputs, differences, read_inputs
from tests.evaluation.project import project, values, without_last_episode  # noqa: F401
from tests.reference_data import REPO

# ruff: noqa: F811
LARGE = 2 * hashes.SMALL_FILE_BYTES
READS_IN_MANY_WAYS = """
    import json, os
    from pathlib import Path
    import numpy as np
    from lab.policy import OFFSET

    CONFIG = json.load(open("./config.json"))
    WEIGHTS = np.load(os.environ["WEIGHTS"])

    def act(obs, native="", folder=""):
        prompt = Path(__file__).with_name("pro" + "mpt.txt").read_text()
        return OFFSET + CONFIG["gain"] + float(WEIGHTS[0]) + float(prompt)
"""


def test_shards_that_read_other_files_do_not_merge_and_compare_lists_them(
    project, monkeypatch, tmp_path
):
    import numpy as np

    def set_up(number):
        project.write("config.json", json.dumps({"gain": number}))
        project.write("prompt.txt", str(number))
        project.write("model.onnx", bytes([number]) * LARGE)
        project.write("checkpoints/deep/part.bin", bytes([number]))
        # Of one size and within a second, which Python's bytecode cache would not notice.
        policy = project.write("../library/lab/policy.py", f"OFFSET = {number}\n")
        os.utime(policy, (1e9, 1e9))
        np.save(weights := tmp_path / f"weights{number}.npy", [number])
        monkeypatch.setenv("WEIGHTS", str(weights))

    project.write("agent.py", READS_IN_MANY_WAYS)
    project.write("../library/lab/__init__.py", "")
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    overrides = {"agent.native": "model.onnx", "agent.folder": str(project.folder / "checkpoints")}
    set_up(1)
    first = project.play(overrides=overrides, episode_indices=[0, 1])
    assert (Path(first.run_dir) / "sources/lab/policy.py").read_text() == "OFFSET = 1\n"
    set_up(2)
    second = project.play(overrides=overrides, episode_indices=[2, 3])
    assert (values(first), values(second)) == ([4, 4], [8, 8])

    names = ["config.json", "prompt.txt", "model.onnx", "checkpoints/deep/part.bin"]
    names += [
        str(tmp_path / name) for name in ("library/lab/policy.py", "weights1.npy", "weights2.npy")
    ]
    found = differences(*(read_inputs(Path(run.run_dir)) for run in (first, second)))
    assert sorted(each.name for each in found) == sorted(names)
    with pytest.raises(acf.InputError, match=r"cannot be merged.*model\.onnx"):
        acf.merge([first, second], out=project.bench.out)
    with pytest.raises(acf.InputError, match=r"this changed: .*model\.onnx"):
        project.resume(without_last_episode(first))
    other_seed = project.play(overrides=overrides, episode_indices=[0, 1], seed=1)
    assert set(names) <= {change.name for change in acf.compare(first, other_seed).changes}
    with pytest.raises(acf.InputError, match=r"differ in .*model\.onnx"):
        acf.compare([first, other_seed], first)


@pytest.mark.parametrize("reading", ["Path('prompt.txt').read_text()", "os.pread(OPEN, 9, 0)"])
def test_a_file_that_is_edited_while_playing_ends_the_run_unmixed(project, reading):
    agent = f"""
        import os, subprocess
        from pathlib import Path
        OPEN = os.open("prompt.txt", os.O_RDONLY)

        def act(obs):
            if obs["number"] == 2 and Path("edit").is_dir():
                subprocess.run("echo 9 > prompt.txt", shell=True)
            return float({reading})
    """
    project.write("agent.py", agent)
    project.write("prompt.txt", "1")
    (project.folder / "edit").mkdir()
    summary = project.play()
    assert (summary.status, values(summary), summary.pending) == ("incomplete", [1, 1], 2)
    assert "This changed during the run: prompt.txt." in summary.error
    assert summary.metrics["value"].mean is None

    project.write("prompt.txt", "1")
    (project.folder / "edit").rmdir()
    assert values(project.resume(summary)) == [1, 1, 1, 1]


def test_scratch_files_caches_and_unused_nodesets_disturb_nothing(project):
    agent = """
        import os, sqlite3, subprocess, tempfile
        from pathlib import Path

        if not Path("index.cache").exists():
            Path("index.cache").write_text(Path("corpus.txt").read_text())
        INDEX = Path("index.cache").read_text()

        def act(obs, notes="notes.txt", frames="frames", video="tagged/x"):
            number = str(obs["number"])
            before = Path(notes).read_text()
            Path(notes).write_text(before + number)
            Path("new").write_text(number), os.replace("new", "moved"), Path("moved").read_text()
            with sqlite3.connect("memory.db") as database:
                database.execute(f"CREATE TABLE t{number} (x)")
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run(f"echo {number} > {folder}/x; echo > frames/{number}", shell=True)
                Path(folder, "x").read_text()
            subprocess.run(f"echo {number} > tagged/x", shell=True), Path("tagged/x").read_text()
            return float(Path(f"data/{number}.txt").read_text())
    """
    project.write("agent.py", agent)
    for name in ("notes.txt", "corpus.txt", "frames/old", "tagged/CACHEDIR.TAG", "tagged/x"):
        project.write(name, name)
    for number in range(4):
        project.write(f"data/{number}.txt", str(10 * number))
    other = (project.folder / "workspace/nodesets/echo.py").read_text().replace("echo", "other")
    project.write("workspace/nodesets/other.py", other)
    first = project.play(shard="0/2", data="data")
    project.write("workspace/nodesets/other.py", other + "# edited\n")
    (project.folder / "agent.py").touch()
    second = project.play(shard="1/2", data="data")
    merged = acf.merge([first, second], out=project.bench.out)
    assert (merged.status, values(merged), merged.warnings) == ("completed", [0, 10, 20, 30], [])
    copies = {file.name for file in (Path(merged.run_dir) / "sources").rglob("*")}
    assert "agent.py" in copies and not {"0.txt", "other.py"} & copies


def test_what_another_process_writes_just_before_it_is_read_is_the_runs_own(project):
    agent = """
        import subprocess

        def act(obs):
            subprocess.run(f"echo {obs['number']} > frame.txt", shell=True)
            return float(open("frame.txt").read())
    """
    project.write("agent.py", agent)
    summary = project.play()
    assert (summary.status, values(summary)) == ("completed", [0, 1, 2, 3])
    assert [warning.rpartition(": ")[2] for warning in summary.warnings] == ["frame.txt."]


def test_the_same_content_elsewhere_is_the_same_input_and_a_moved_project_resumes(
    project, tmp_path
):
    project.write("agent.py", "def act(obs, weights=''):\n    return len(open(weights).read())")
    weights = project.write("a/weights.bin", "x" * LARGE)
    first = project.play(overrides={"agent.weights": str(weights)}, shard="0/2")
    old = project.folder
    project.move_to(tmp_path / "elsewhere/renamed")
    first.run_dir = first.run_dir.replace(str(old), str(project.folder))
    assert project.resume(without_last_episode(first)).status == "completed"

    copy = shutil.copy(project.folder / "a/weights.bin", tmp_path / "copy.bin")
    second = project.play(overrides={"agent.weights": str(copy)}, shard="1/2")
    merged = acf.merge([first.run_id, second], out=project.bench.out)
    assert (merged.status, values(merged)) == ("completed", [LARGE] * 4)


@pytest.mark.parametrize("python", [None, REPO / ".venv/py38/bin/python"])
def test_a_host_notes_what_it_reads(project, python):
    if python and not python.exists():
        pytest.skip("there is no Python 3.8; run `make python38`")
    env = project.folder / "workspace/nodesets/echo.py"
    hosted = f'name = "echo"\n    server_python = {python and str(python)!r}'
    source = env.read_text().replace('name = "echo"', hosted)
    env.write_text(source.replace("self.action}", "float(open('scale.txt').read())}"))
    project.write("agent.py", "def act(obs):\n    return 1")
    project.write("scale.txt", "3")
    summary = project.play(hosted=["echo"], episode_count=2)
    assert values(summary) == [3, 3]
    project.write("scale.txt", "4")
    with pytest.raises(acf.InputError, match=r"this changed: scale\.txt\."):
        project.resume(without_last_episode(summary))


def test_a_large_file_is_hashed_once_for_each_version(tmp_path, monkeypatch):
    path, hashed, hash_it = tmp_path / "weights", [], hashes._large_file_hash
    monkeypatch.setattr(hashes, "_large_file_hash", lambda p: hashed.append(p) or hash_it(p))

    def digest():
        return asyncio.run(hashes.file_hash(str(path), version_of(str(path))))

    path.write_bytes(bytes(LARGE))
    first, times = digest(), path.stat()
    assert (digest(), len(hashed)) == (first, 1)
    path.write_bytes(bytes(LARGE - 1) + b"1")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert digest() != first


def test_installed_packages_the_system_and_caches_are_no_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    scope = Scope([f"{tmp_path}/.work/lab"], run_folder="/out/run")
    others = [json.__file__, pytest.__file__, acf.__file__, "/etc/hosts", "/out/run/spec.json"]
    others += [f"{tmp_path}/.cache/torch/x.pt", f"{tmp_path}/.netrc", "/a/b.egg-info/PKG-INFO"]
    own = ["/usr/src/app/x.py", "/dev/shm/data/x", f"{tmp_path}/.work/lab/x", "/out/other/x"]
    own += [f"{tmp_path}/.my-lab/checkpoint.pt"]
    assert [path for path in (*others, *own) if path in scope] == own


def test_a_file_that_only_one_episode_looks_for_is_compared_by_its_place():
    def read(cwd, **files):
        found = {f"{cwd}/{name}": InputFile(hash=digest) for name, digest in files.items()}
        return [Inputs(places={"cwd": cwd}, files=found, loaded=True)]

    assert differences(read("/a", one="1"), read("/b", two="2")) == []
    assert differences(read("/a", one="absent"), read("/b", one="2")) == [("one", "absent", "2")]


def test_files_that_an_episode_chooses_by_a_variable_or_a_listing_do_not_merge(
    project, monkeypatch
):
    agent = """
        import glob, os, sqlite3

        def act(obs, native="model"):
            sqlite3.connect("file:facts.db?mode=ro", uri=True).close()
            scene = sorted(glob.glob("scenes/*"))[obs["number"]]
            paths = os.environ["PROMPT"], os.environ["HEAD"] + "/w", max(glob.glob("saved/*.pt"))
            return sum(float(open(path).read()) for path in (*paths, scene))
    """
    project.write("agent.py", agent)
    for number in range(4):
        project.write(f"scenes/{number}", str(1000 * number))
    project.write("model/config.json", "")
    (project.folder / "model/encoder").symlink_to(project.folder / "encoder")
    (project.folder / "model/loop").symlink_to(project.folder / "model")
    runs = []
    for number in (1, 2):
        project.write(f"saved/{number}.pt", str(number))
        project.write("encoder/w.onnx", f"encoder {number}")
        project.write("facts.db", f"facts {number}")
        monkeypatch.setenv("PROMPT", str(project.write(f"prompt{number}", str(10 * number))))
        monkeypatch.setenv("HEAD", project.write(f"head{number}/w", str(100 * number)).parent.name)
        runs.append(project.play(episode_indices=[number]))
    assert list(map(values, runs)) == [[1111], [2222]]
    found = differences(*(read_inputs(Path(run.run_dir)) for run in runs))
    names = ["$HEAD/w", "$PROMPT", "facts.db", "model/encoder/w.onnx", "saved/2.pt"]
    assert sorted(each.name for each in found) == names
