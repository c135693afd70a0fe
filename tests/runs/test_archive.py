"""An episode's frames in one file."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.runs import archive
from agentcanvas_flows.runs.archive import Archive, ArchiveWriter
from agentcanvas_flows.runs.executions import Execution
from agentcanvas_flows.runs.log import AssetWriter

FILES = {f"assets/{size}.png": bytes([size % 251]) * size for size in (1, 511, 512, 513, 2000)}


def written(path, files=FILES):
    writer = ArchiveWriter(path)
    for name, content in files.items():
        writer.add(name, content)
    writer.close()
    return path


def read(path):
    found = Archive.of(path)
    return {name: found.read(name) for name in found.places}


def test_an_episodes_number_of_files_does_not_grow_with_its_steps(bench):
    short, long = (bench.run("my_env_graph", episode_index=3, step_budget=n) for n in (1, 4))
    folders = [Path(result.run_dir) for result in (short, long)]
    names = [sorted(path.name for path in folder.rglob("*")) for folder in folders]
    assert names[0] == names[1] and long.steps == 4
    assert len(read(folders[1] / "frames.tar")) > len(read(folders[0] / "frames.tar")) > 0


def test_tar_unpacks_it(tmp_path):
    with tarfile.open(written(tmp_path / "a.tar")) as tar:
        assert {each.name: tar.extractfile(each).read() for each in tar} == FILES


def test_it_is_read_as_it_grows_and_a_torn_tail_loses_only_the_last_file(tmp_path):
    whole, growing = written(tmp_path / "a.tar").read_bytes(), tmp_path / "b.tar"
    places = Archive.of(tmp_path / "a.tar").places
    ends = {name: start + size + -size % 512 for name, (start, size) in places.items()}
    for length in range(0, len(whole) + 1, 64):
        growing.write_bytes(whole[:length])
        assert read(growing) == {n: FILES[n] for n, end in ends.items() if end <= length}


def test_a_damaged_header_costs_one_file(tmp_path):
    whole = written(tmp_path / "a.tar").read_bytes()
    (tmp_path / "b.tar").write_bytes(whole.replace(b"assets/513", b"assets/999"))
    assert read(tmp_path / "b.tar") == {n: c for n, c in FILES.items() if "513" not in n}


def test_another_attempt_at_the_same_path_is_never_mixed_with_the_first(tmp_path):
    first = Archive.of(path := written(tmp_path / "a.tar"))
    path.rename(tmp_path / "earlier.tar")
    again = dict(zip(FILES, reversed(FILES.values()), strict=True))
    assert read(written(path, again)) == again
    with pytest.raises(FileNotFoundError):
        first.read("assets/1.png")


def test_a_large_one_is_opened_by_its_index_or_else_by_its_headers(tmp_path, monkeypatch):
    files = {f"{number}.png": b"%d" % number for number in range(1200)}
    shutil.copy(written(tmp_path / "a.tar", files), torn := tmp_path / "b.tar")
    os.truncate(torn, torn.stat().st_size - 2000)
    assert read(torn) == files
    monkeypatch.delattr(archive, "_header")
    assert read(tmp_path / "a.tar") == files


def test_a_later_format_is_refused(tmp_path):
    path = written(tmp_path / "a.tar")
    path.write_bytes(path.read_bytes().replace(b"format 1", b"format 2"))
    with pytest.raises(InputError, match="later release"):
        Archive.of(path)


def test_names_that_are_cut_or_respelt_stay_apart_and_serve_as_paths(tmp_path):
    writer, stems = AssetWriter(tmp_path), ["x" * 200 + "_0", "x" * 200 + "_1", "左", "右"]
    frames = [np.full((2, 2, 3), 50 * number, np.uint8) for number in range(4)]
    paths = [writer.save(f, "IMAGE", s)["path"] for f, s in zip(frames, stems, strict=True)]
    writer.close()
    pictures = [Execution(tmp_path).asset(path) for path in paths]
    assert [int(np.mean(Image.open(picture))) for picture in pictures] == [0, 50, 100, 150]
    copy = Path(pictures[0])
    assert pictures[0].is_file() and copy.read_bytes() == pictures[0].read_bytes()
    del pictures
    assert not copy.exists()
