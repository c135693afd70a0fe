import math

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets.env.env_mp3d.cubemap import Camera, View
from agentcanvas_flows.nodesets.env.env_mp3d.skyboxes import Skyboxes

# A level pose that faces 50 degrees: its columns are right, down and ahead.
SIN, COS = math.sin(math.radians(50)), math.cos(math.radians(50))
ROTATION = np.array([[COS, 0, SIN], [-SIN, 0, COS], [0, -1, 0]])


def painted_cube(size=64):
    """Each texel's colour is its direction in the world, by OpenGL's cube map rules.

    MatterSim binds faces 0 to 5 to +y, +z, +x, -z, -x, -y, and shows the texel v in the
    direction -Rv.
    """
    t, s = (np.mgrid[:size, :size] + 0.5) / size * 2 - 1
    one = np.ones_like(s)
    faces = [(s, one, t), (s, -t, one), (one, -t, -s), (-s, -t, -one), (-one, -t, s), (s, -one, -t)]
    world = -np.moveaxis(np.array(faces), 1, -1) @ ROTATION.T
    world /= np.linalg.norm(world, axis=-1, keepdims=True)
    return np.round((world + 1) * 127.5).astype(np.uint8)


def angles_deg(pixel):
    x, y, z = pixel / 127.5 - 1
    return math.degrees(math.atan2(x, y)), math.degrees(math.atan2(z, math.hypot(x, y)))


@pytest.mark.parametrize("elevation", [-60, -30, 0, 30, 60])
def test_every_pixel_shows_the_direction_that_it_looks_in(elevation):
    camera, cube = Camera(41, 31, math.radians(60)), painted_cube()
    for heading in range(-150, 180, 30):
        angles = math.radians(heading), math.radians(elevation)
        image = View(camera, ROTATION, *angles).colour(cube)
        assert angles_deg(image[15, 20]) == pytest.approx((heading, elevation), abs=1.5)
        by_row, by_column = camera.rays(*angles)
        rays = (by_row[:, :, None] + by_column[:, None, :]).reshape(3, -1)
        expected = (rays / np.linalg.norm(rays, axis=0)).T.reshape(31, 41, 3)
        assert np.abs(image / 127.5 - 1 - expected).max() < 0.02


def test_a_view_is_upright_and_not_mirrored():
    image = View(Camera(41, 31, math.radians(60)), ROTATION, 0, 0).colour(painted_cube())
    assert angles_deg(image[0, 20]) == pytest.approx((0, 29.2), abs=1)
    assert angles_deg(image[15, 40]) == pytest.approx((36.7, 0), abs=1)


@pytest.fixture
def skyboxes(tmp_path):
    boxes = Skyboxes("house", tmp_path)
    boxes.folder.mkdir(parents=True)
    return boxes


def test_a_strip_and_six_files_give_the_same_cube(skyboxes):
    cube = painted_cube()
    Image.fromarray(np.hstack(cube)).save(skyboxes.folder / "a_skybox_small.jpg", quality=98)
    for number, face in enumerate(cube):
        Image.fromarray(face).save(skyboxes.folder / f"b_skybox{number}_sami.jpg", quality=98)
    for viewpoint in "ab":
        assert np.abs(skyboxes.colour(viewpoint).astype(int) - cube).mean() < 2
    (skyboxes.folder / "b_skybox3_sami.jpg").unlink()
    assert skyboxes.missing("abc") == ["b", "c"]


def test_depth_is_in_metres_along_the_view_axis(skyboxes):
    strip = np.full((8, 48), 8000, np.uint16)
    Image.fromarray(strip).save(skyboxes.folder / "a_skybox_depth_small.png")
    depth = View(Camera(31, 31, math.radians(60)), ROTATION, 1, 0).depth(skyboxes.ranges_m("a"))
    assert depth[15, 15] == pytest.approx(2)
    assert depth[0, 15] == pytest.approx(2 * math.cos(math.radians(29.2)), abs=0.01)
    assert skyboxes.ranges_m("b") is None


def test_an_absent_or_damaged_skybox_is_named(skyboxes):
    (skyboxes.folder / "torn_skybox_small.jpg").write_bytes(b"\xff\xd8")
    Image.new("RGB", (50, 10)).save(skyboxes.folder / "odd_skybox_small.jpg")
    for viewpoint in ("torn", "odd", "absent"):
        with pytest.raises(InputError, match=f"{viewpoint}_skybox_small.jpg"):
            skyboxes.colour(viewpoint)
