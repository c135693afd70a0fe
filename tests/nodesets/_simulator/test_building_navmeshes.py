"""Meshes are built as habitat-sim builds them, for exactly the body that is asked for."""

import json
import os
import struct
import sys

import numpy as np
import pytest

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import BODIES, DEFAULT_BODY, BodySize, navmesh_supply
from agentcanvas_flows.nodesets._simulator.navmesh import find_saved_navmesh, read_navmesh_bounds
from agentcanvas_flows.nodesets._simulator.navmesh_polygons import areas_m2, read_polygons
from agentcanvas_flows.nodesets._simulator.navmesh_supply import built_navmesh, navmesh_for
from agentcanvas_flows.nodesets._simulator.recast import machine
from agentcanvas_flows.nodesets._simulator.recast.triangles import triangles_of_file
from tests.nodesets.gltf_files import Gltf
from tests.nodesets.navmesh_files import cells, navmesh_of
from tests.reference_data import reference

SHORT = BODIES["objectnav2022"]
# Z-up, and facing up.
FLOOR = np.array([(0, 0, 0), (4, 0, 0), (4, 3, 0), (0, 3, 0)], "f4")
E = 2.0**-23


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/navmeshes"


@pytest.fixture
def gltf():
    gltf = Gltf()
    gltf.square(FLOOR)
    return gltf


@pytest.fixture
def scene(gltf, tmp_path):
    return gltf.write(tmp_path / "hall.glb")


@pytest.fixture
def builds(monkeypatch):
    """The body of each mesh that is built."""
    bodies, build = [], navmesh_supply.build_navmesh

    def noted(triangles, body, name):
        bodies.append(body)
        return build(triangles, body, name)

    monkeypatch.setattr(navmesh_supply, "build_navmesh", noted)
    return bodies


def area_m2(scene, body=DEFAULT_BODY):
    return areas_m2(read_polygons(navmesh_for(scene, body))).sum()


@pytest.mark.parametrize("name", ["living_room", "two_floors", "yard", "house"])
def test_the_reference_meshes_are_reproduced_byte_for_byte(name):
    files = {body: f"navmeshes/{name}.{body}" for body in ("objectnav2022", "objectnav2023")}
    files |= {"default": f"habitat/{name}", "radius=0.3,height=1.0": f"navmeshes/{name}.wide"}
    for body, file in files.items():
        built = built_navmesh(reference(f"data/habitat/{name}.glb"), BodySize.parse(body))
        assert built.content == reference(f"data/{file}.navmesh").read_bytes(), body


def test_a_body_keeps_its_radius_from_the_edge(scene):
    # The outermost cell is a ledge, and a radius is rounded up to cells of 5 cm.
    for body, margin_m in ((DEFAULT_BODY, 0.15), (SHORT, 0.25), (BodySize(0.3, 1), 0.35)):
        assert area_m2(scene, body) == pytest.approx((4 - 2 * margin_m) * (3 - 2 * margin_m))


def test_a_gap_of_exactly_the_bodys_height_in_cells_is_too_low(gltf, scene):
    # The floor fills cell 0, and 1.5 m are 8 cells.
    gltf.square(FLOOR, indices=(0, 2, 1, 0, 3, 2))
    gltf["nodes"][1]["translation"] = [0, 0, 2.1]
    assert area_m2(gltf.write(scene)) > 9
    gltf["nodes"][1]["translation"] = [0, 0, 1.9]
    assert area_m2(gltf.write(scene), SHORT) > 8
    with pytest.raises(InputError, match=r"hall\.glb has no floor for a body 0\.1 m in radius"):
        area_m2(scene)


def test_a_step_is_climbed_only_by_a_body_that_can(gltf, scene):
    gltf.square(FLOOR + np.array([4, 0, 0.17], "f4"))
    gltf.write(scene)
    whole, halves = (area_m2(scene, BodySize(0.1, 1.5, climb_m, 0.05)) for climb_m in (0.2, 0.1))
    assert (whole, halves) == pytest.approx((7.7 * 2.7, 2 * 3.7 * 2.7), abs=0.2)


def test_vertices_are_turned_by_habitats_inexact_rotation(scene):
    assert triangles_of_file(scene).vertices[2].tolist() == [4, -3 * E, np.float32(-3 * (1 + E))]


def test_a_stage_that_says_y_is_up_is_not_turned(tmp_path):
    gltf, upright = Gltf(), FLOOR[:, [0, 2, 1]] * np.array([1, 1, -1], "f4")
    gltf.square(upright)
    scene = gltf.write(tmp_path / "hall.glb")
    with pytest.raises(InputError, match=r"has no floor.*Z-up"):
        area_m2(scene)
    config = {"up": [0, 1, 0], "front": [0, 0, -1]}
    scene.with_suffix(".stage_config.json").write_text(json.dumps(config))
    assert np.array_equal(triangles_of_file(scene).vertices, upright)
    assert area_m2(scene) == pytest.approx(3.7 * 2.7)
    scene.with_suffix(".stage_config.json").write_text(json.dumps({**config, "scale": [2, 2, 2]}))
    with pytest.raises(InputError, match="sets scale"):
        area_m2(scene)


def test_unused_vertices_count_for_the_bounds_and_strips_for_nothing(gltf, scene, caplog):
    far = np.array([*FLOOR, *[(9, 0, 0)] * 3], "f4")
    gltf.square(far, uv=np.zeros((7, 2), "f4"))
    gltf.square(FLOOR + np.array([20, 0, 0], "f4"), indices=(0, 1, 3, 2))["mode"] = 5
    navmesh = navmesh_for(gltf.write(scene), DEFAULT_BODY)
    assert read_navmesh_bounds(navmesh)[:, 0].tolist() == [0, 9]
    assert read_polygons(navmesh).triangles[..., 0].max() < 4
    assert "navigation mesh ignores them" in caplog.text


def test_a_mirrored_floor_keeps_its_winding_and_so_faces_down(gltf, scene):
    gltf["nodes"][0]["scale"] = [-1, 1, 1]
    with pytest.raises(InputError, match="has no floor"):
        area_m2(gltf.write(scene))


def test_nodes_are_multiplied_from_the_root_down_in_32_bits(gltf, scene):
    # In 64 bits, the two large shifts would leave the small one as it is.
    gltf["nodes"][0]["translation"] = [-4096, 0, 0]
    middle = gltf.add("nodes", children=[0], matrix=[*np.eye(4)[:3].ravel(), 4096, 0, 0, 1])
    gltf["scenes"][0]["nodes"] = [gltf.add("nodes", children=[middle], translation=[0.1, 0, 0])]
    assert triangles_of_file(gltf.write(scene)).vertices[0, 0] == 205 / 2048


def test_a_node_is_scaled_then_turned_then_moved(gltf, scene):
    quarter_turn = [0, 0, 0.5**0.5, 0.5**0.5]
    gltf["nodes"][0].update(scale=[2, 1, 1], rotation=quarter_turn, translation=[1, 2, 3])
    corner = triangles_of_file(gltf.write(scene)).vertices[2]
    assert corner == pytest.approx([1 - 3, 3, -(2 + 8)], abs=1e-5)


def test_the_heap_grows_for_a_large_floor(gltf, scene, monkeypatch):
    asked, grow = [], machine.Machine._grow
    monkeypatch.setattr(machine.Machine, "_grow", lambda m, n: asked.append(n) or grow(m, n))
    # Its 25 million cells are nearly all empty, which keeps this quick.
    gltf.square(FLOOR + np.array([246, 247, 0], "f4"))
    assert area_m2(gltf.write(scene)) == pytest.approx(2 * 3.7 * 2.7, abs=0.5) and asked

    monkeypatch.setattr(machine.Machine, "_grow", lambda m, n: 0)
    with pytest.raises(InputError, match="too large or too intricate"):
        area_m2(scene, SHORT)


def test_a_scene_in_millimetres_is_refused(gltf, scene):
    gltf["nodes"][0]["scale"] = [1000] * 3
    with pytest.raises(InputError, match=r"is 4,000 m by 3,000 m.*in metres"):
        area_m2(gltf.write(scene))


def test_a_mesh_is_built_once_for_each_content_and_body(gltf, scene, builds):
    first = navmesh_for(scene, DEFAULT_BODY)
    copy = gltf.write(scene.with_name("copy.glb"))
    assert navmesh_for(copy, DEFAULT_BODY).content == first.content and len(builds) == 1
    others = [DEFAULT_BODY._replace(**{field: 0.15}) for field in BodySize._fields]
    assert len({navmesh_for(scene, body).content for body in others}) == 4
    gltf["nodes"][0]["translation"] = [1, 0, 0]
    assert navmesh_for(gltf.write(scene), DEFAULT_BODY).content != first.content
    assert builds == [DEFAULT_BODY, *others, DEFAULT_BODY]


def test_a_damaged_or_misplaced_entry_is_built_again(scene, cache, builds):
    navmesh_for(scene, SHORT)
    (other,) = cache.iterdir()
    right = navmesh_for(scene, DEFAULT_BODY).content
    (entry,) = set(cache.iterdir()) - {other}
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-1], whole[:210] + b"\x01" + whole[211:], other.read_bytes()):
        entry.write_bytes(damaged)
        assert navmesh_for(scene, DEFAULT_BODY).content == right and entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(scene, monkeypatch, caplog):
    monkeypatch.setenv("AGENTCANVAS_CACHE", str(scene))
    assert area_m2(scene) == pytest.approx(3.7 * 2.7) and not caplog.text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_lanes_build_one_mesh_at_once(scene, cache):
    navmesh_for(scene, DEFAULT_BODY)
    children = []
    for _ in range(3):
        if not (child := os.fork()):
            status = 1
            try:
                status = int(abs(area_m2(scene, SHORT) - 3.5 * 2.5) > 1e-4)
            finally:
                os._exit(status)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    assert len(list(cache.iterdir())) == 2


def test_without_the_builder_only_a_saved_mesh_will_do(scene, monkeypatch, tmp_path):
    scene.with_suffix(".navmesh").write_bytes(navmesh_of(cells("..")))
    monkeypatch.setattr(machine, "BUILT", tmp_path / "nothing")
    assert area_m2(scene) == 2
    with pytest.raises(InputError, match=r"hall\.glb needs .* 0\.18 m in radius.*make recast"):
        area_m2(scene, SHORT)
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    with pytest.raises(InputError, match="pip install wasmtime"):
        area_m2(scene, SHORT)


def test_a_saved_mesh_must_match_in_every_setting(scene):
    file, whole = scene.with_suffix(".navmesh"), navmesh_of(cells(".."))
    changes = [(40 + 4 * n, struct.pack("<f", 0.7)) for n in range(13)]
    for offset, value in [*changes, (92, b"\0"), (93, b"\0"), (94, b"\0"), (95, b"\1")]:
        file.write_bytes(whole[:offset] + value + whole[offset + len(value) :])
        assert find_saved_navmesh(scene, DEFAULT_BODY) is None
    assert area_m2(scene) == pytest.approx(3.7 * 2.7)


def test_a_mesh_of_version_1_serves_only_as_the_scenes_own_for_the_default_body(scene):
    for name, body, serves in [
        ("hall.navmesh", DEFAULT_BODY, True),
        ("hall.navmesh", SHORT, False),
        ("hall.rxr.navmesh", SHORT, False),
        ("hall.other.navmesh", DEFAULT_BODY, False),
    ]:
        (file := scene.with_name(name)).write_bytes(navmesh_of(cells(".."), 1, body))
        assert find_saved_navmesh(scene, DEFAULT_BODY) == (file if serves else None)
        assert find_saved_navmesh(scene, SHORT) is None
        file.unlink()


def test_a_body_is_read_from_its_name_or_its_sizes():
    assert BodySize.parse(" ObjectNav2023 ") == (0.17, 1.41, 0.1, 0.05)
    assert BodySize.parse("height = 0.88, radius=.18").name == "objectnav2022"
    for text in ("radius=0.3,height=1", "radius=0.1,height=1.5,climb=0.3,cell_height=0.1"):
        assert BodySize.parse(text).name == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("defualt", "Did you mean 'default'"),
        ("width=1", "has no setting 'width'"),
        ("radius=1,radius=2", "gives radius twice"),
        ("radius=nan", "radius is 'nan'"),
        ("height=150", "metres from 0.05 to 10"),
    ],
)
def test_a_wrong_body_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        BodySize.parse(text)


def test_the_command_saves_a_mesh_that_runs_then_find(bench, scene):
    to = scene.with_name("hall.short.navmesh")
    said = bench.json("navmesh", scene, "--body", "radius=0.18,height=0.88", "--to", to)
    facts = {"body": "objectnav2022", "polygons": 1, "area_m2": 8.75}
    assert said == {"scene": str(scene), "file": str(to), **facts}
    assert find_saved_navmesh(scene, SHORT) == to

    before = scene.read_bytes()
    (error,) = bench.json("navmesh", scene, "--to", scene, exits=2)["errors"]
    assert "is no navigation mesh" in error and scene.read_bytes() == before
