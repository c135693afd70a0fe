import math
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import Camera, Pose, check_glb, open_simulator
from agentcanvas_flows.nodesets._simulator.glb import read_glb
from agentcanvas_flows.nodesets._simulator.navmesh import read_navmesh_bounds
from tests.nodesets.scene_files import basis_bytes, basis_glb_bytes, navmesh_bytes
from tests.reference_data import reference

RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]
TILES = ((1, 0, -3), (2, 2, -1)), ((1.5, -0.5, -2), (4, 1, -0.5))


@pytest.fixture
def scene(tmp_path):
    return tmp_path / "house.basis.glb"


def loaded(path):
    simulator = open_simulator()
    simulator.load(path)
    return simulator


@pytest.mark.parametrize("y_flipped", [False, True])
@pytest.mark.parametrize("extension", ["GOOGLE_texture_basis", "KHR_texture_basisu"])
def test_each_basis_texture_is_drawn_upright_on_its_own_mesh(scene, y_flipped, extension):
    rows = [[RED, BLUE], [BLUE, BLUE]]
    poster = basis_bytes(rows[::-1] if y_flipped else rows, y_flipped)
    scene.write_bytes(basis_glb_bytes(poster, basis_bytes([[GREEN]], False), extension=extension))
    rgb = loaded(scene).render(Camera(320, 240, 120), Pose.from_angles((0, 0, 0), 0)).rgb
    assert rgb[[100, 140, 100, 120], [140, 140, 180, 250]].tolist() == [RED, BLUE, BLUE, GREEN]


def test_a_texture_from_a_real_encoder_matches_its_source(scene):
    scene.write_bytes(basis_glb_bytes(reference("data/scenes/rgb.basis").read_bytes()))
    source = np.asarray(Image.open(reference("data/scenes/rgb-63x27.png")).convert("RGB"), float)
    # The file has the sRGB flag.
    assert np.abs(read_glb(scene)[0].texture - 255 * (source / 255) ** 2.2).mean() < 8


@pytest.mark.parametrize(("srgb", "grey"), [(False, 128), (True, 55)])
def test_a_basis_texture_with_the_srgb_flag_is_drawn_in_linear_light(scene, srgb, grey):
    scene.write_bytes(basis_glb_bytes(basis_bytes([[[128] * 3]], False, srgb)))
    assert (read_glb(scene)[0].texture == grey).all()


def test_without_the_decoder_the_check_gives_the_install_command(scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "opengl_basisu", None)
    scene.write_bytes(basis_glb_bytes(basis_bytes([[RED]], False)))
    for read in (check_glb, read_glb):
        with pytest.raises(InputError, match=r'house\.basis\.glb.*pip install "\.\[basis\]"'):
            read(scene)


@pytest.mark.parametrize(
    "damage",
    [
        lambda image: basis_glb_bytes(image, image[:-8]),
        lambda image: basis_glb_bytes(image, b"junk"),
        lambda image: basis_glb_bytes(image).replace(b"TEXCOORD_0", b"_UNKNOWN_0"),
        lambda image: basis_glb_bytes(image).replace(b'"source": 0', b'"source": 7'),
    ],
)
def test_a_basis_scene_is_never_drawn_without_a_texture(scene, damage):
    scene.write_bytes(damage(basis_bytes([[RED]], False)))
    with pytest.raises(InputError, match=r"house\.basis\.glb cannot be read"):
        read_glb(scene)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["house.navmesh", "House.basis.NAVMESH"])
def test_bounds_are_those_of_all_tiles_of_the_navmesh_beside_a_scene(scene, version, name, caplog):
    trimesh.creation.box(bounds=[[0, 0, -1], [5, 4, 0]]).export(scene)
    # A mesh that is built spans the scene, and the body's height above it.
    assert np.allclose(loaded(scene).navigation_bounds(), [[0, -1, -4], [5, 1.6, 0]], atol=1e-5)
    scene.with_name(name).write_bytes(navmesh_bytes(*TILES, version=version))
    assert loaded(scene).navigation_bounds().tolist() == [[1, -0.5, -3], [4, 2, -0.5]]
    assert not caplog.text


def test_a_navmesh_that_does_not_fit_its_scene_is_refused(scene):
    trimesh.creation.box(bounds=[[0, 0, -4], [5, 0.5, 0]]).export(scene)
    scene.with_suffix(".navmesh").write_bytes(navmesh_bytes(*TILES))
    with pytest.raises(InputError, match=r"2\.5 m beyond its scene"):
        loaded(scene).navigation_bounds()


def test_a_damaged_navmesh_is_refused(tmp_path):
    path, whole = tmp_path / "house.navmesh", navmesh_bytes(*TILES)
    for data in (
        *(whole[:size] for size in range(len(whole))),
        b"junk" + whole[4:],
        whole.replace(b"VAND", b"junk"),
        navmesh_bytes(),
        navmesh_bytes(*TILES, version=3),
        navmesh_bytes(TILES[0][::-1]),
        navmesh_bytes(((0, 0, 0), (1, 1, math.nan))),
    ):
        path.write_bytes(data)
        with pytest.raises(InputError, match=r"house\.navmesh cannot be read"):
            read_navmesh_bounds(path)
