"""`agentcanvas doctor` finds each gap and names its fix."""

import json
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from agentcanvas_flows.cli import app, doctor
from agentcanvas_flows.paths import server_note
from agentcanvas_flows.resources.machine import Gpu, Machine

pytestmark = pytest.mark.slow

MAZE = """
    from agentcanvas_flows.nodes import BaseEnvPanel, BaseNodeSet, InputError, data_dir

    class Maze(BaseNodeSet):
        name = "maze"
        env_panel = BaseEnvPanel

        def get_tools(self):
            return []

        async def get_eval_metadata(self):
            return {"splits": ["whole", "partial", "absent"]}

        async def list_episodes(self, split):
            names = (data_dir() / f"{split}.txt").read_text().split()
            return [{"episode_id": name} for name in names]

        async def check_episodes(self, split, indices):
            if split == "partial" and 1 in indices:
                raise InputError("b.glb is not there.")
"""
HOSTED = """
    from agentcanvas_flows.nodes import BaseNodeSet

    class Hosted(BaseNodeSet):
        name = {!r}
        server_python = {!r}

        def get_tools(self):
            return []
"""


def examine(bench, data=None):
    checks = doctor.examine(bench.workspace, bench.out, data)
    assert all(bool(check.fix) == (check.status != "ok") for check in checks)
    return {check.name: check for check in checks}


def test_a_sound_install_passes_without_loading_prefect_or_torch(bench):
    code = (
        "import atexit, sys; from agentcanvas_flows.cli import main;"
        "atexit.register(lambda: print({'prefect', 'torch'} & set(sys.modules), file=sys.stderr));"
        "main()"
    )
    command = [sys.executable, "-c", code, "doctor", "--json"]
    done = subprocess.run(command, env=bench.environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "set()\n")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert "prefect 3." in checks["required"]["detail"]
    assert checks["env_hmeqa val"]["status"] == "missing"
    # Without its files, this env knows of no split at all.
    assert "val_seen.json.gz" in checks["env_ovon val_seen"]["detail"]
    assert not bench.out.exists()


def test_a_nodeset_that_fails_to_import_fails_the_command(bench):
    bench.write("nodesets/odd.py", "import no_such_library")
    done = CliRunner().invoke(app, ["doctor"], env=bench.environment())
    assert done.exit_code == 1
    assert "broken   odd:" in done.stdout and "'no_such_library' (odd.py, line 1)" in done.stdout
    assert "Fix: Mend the file" in done.stdout
    assert "optional env_mp3d train, val_seen, val_unseen, test: " in done.stdout
    assert done.stdout.count("R2R_<split>.json") == 1 and "Nothing is broken" not in done.stdout


def test_each_split_is_listed_and_checked(bench, tmp_path):
    bench.write("nodesets/maze.py", MAZE)
    for split in ("whole", "partial"):
        (tmp_path / f"{split}.txt").write_text("a b")
    checks = examine(bench, tmp_path)
    assert checks["maze whole"].detail == "2 episodes can be played"
    assert "It lists 2 episodes, but not all can be played. b.glb" in checks["maze partial"].detail
    assert checks["maze absent"].status == "missing"
    assert "absent.txt" in checks["maze absent"].detail


def test_interpreters_are_tried(bench, tmp_path):
    bench.write("nodesets/here.py", HOSTED.format("here", sys.executable))
    bench.write("nodesets/gone.py", HOSTED.format("gone", str(tmp_path / "python")))
    checks = examine(bench)
    assert (checks["here"].status, checks["gone"].status) == ("ok", "broken")
    assert "gone.py" in checks["gone"].fix


def test_a_missing_key_is_named_and_a_present_one_is_not_shown(bench, monkeypatch):
    profiles = {n: {"provider": "openai", "model": "m", "api_key_env": f"KEY_{n}"} for n in "AB"}
    bench.write("profiles.json", {"profiles": profiles})
    monkeypatch.setenv("KEY_A", "sk-secret")
    checks = examine(bench)
    assert (checks["A"].status, checks["B"].fix) == ("ok", "Set KEY_B.")
    assert "sk-secret" not in str(checks)


def test_a_missing_extra_and_a_torch_without_cuda_are_found(bench, monkeypatch):
    versions = {"prefect-ray": None, "torch": "2.9.0+cpu"}
    monkeypatch.setattr(doctor, "_version", lambda name: versions.get(name, "1"))
    machine = Machine([Gpu(0, "GPU-0", "Card", 24000, 20000)], 64000, 32000)
    monkeypatch.setattr(doctor, "measure", lambda: machine)
    checks = examine(bench)
    assert checks["extra ray"].fix.endswith('pip install ".[ray]"')
    assert checks["GPU 0"].detail == "Card, 20,000 of 24,000 MB free"
    assert checks["torch"].status == "missing"


def test_a_damaged_index_and_an_unusable_folder_are_broken(bench):
    bench.out.write_text("a file")
    assert examine(bench)["results"].status == "broken"
    bench.out.unlink()
    bench.out.mkdir()
    (bench.out / "index.db").write_text("not a database" * 100)
    assert examine(bench)["index"].fix == "Run: agentcanvas reindex"


def test_a_server_that_is_down_is_reported_without_its_password(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/api"
        server_note().write_text(json.dumps({"addresses": {"api_url": url}}))
        noted = examine(bench)["Prefect"]
        monkeypatch.setenv("PREFECT_API_URL", url)
        configured = examine(bench)["Prefect"]
    assert (noted.status, configured.status) == ("missing", "broken")
    assert "does not answer" in noted.detail and "hunter2" not in f"{noted}{configured}"


def test_a_server_that_is_up_is_found(bench, on_server):
    assert examine(bench)["Prefect"].detail == f"{on_server} answers"
