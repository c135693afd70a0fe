"""Users' scenes are drawn as habitat-sim draws them, and what it ignores gets a warning."""

import base64
import copy
import json
import math

import numpy as np
import pytest
import trimesh

from agentcanvas_flows.nodes import InputError
from agentcanvas_flows.nodesets._simulator import Camera, Pose, open_simulator
from agentcanvas_flows.nodesets._simulator.glb import read_glb
from tests.nodesets.gltf_files import SQUARE, SQUARE_UV, Gltf
from tests.reference_data import reference

RED, GREEN, BLUE, WHITE = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]
QUARTERS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(8, axis=0).repeat(8, axis=1)
Y_UP = {"up": [0, 1, 0], "front": [0, 0, -1]}


@pytest.fixture
def gltf():
    return Gltf()


@pytest.fixture
def scene(tmp_path):
    return tmp_path / "room.glb"


@pytest.fixture
def look(gltf, scene):
    def frame(side=32):
        """The square fills the middle half."""
        simulator = open_simulator()
        simulator.load(gltf.write(scene))
        return simulator.render(Camera(side, side, 90), Pose.from_angles((0, 0, 0), 0))

    return frame


def quarters(frame):
    return frame.rgb[[12, 12, 19, 19], [12, 19, 12, 19]].tolist()


def test_a_plain_material_is_flat_at_its_factor_times_its_vertex_colours(gltf, look, caplog):
    primitive = gltf.square(baseColorFactor=[0.2, 0.5, 1, 1])
    assert quarters(look()) == [[51, 128, 255]] * 4
    painted = np.array([[65535, 65535, 13107, 65535]] * 4, "u2")
    primitive["attributes"]["COLOR_0"] = gltf.accessor(painted, normalized=True)
    assert quarters(look()) == [[51, 128, 51]] * 4
    assert not caplog.text


@pytest.mark.parametrize(
    ("mode", "order"), [(4, (0, 1, 2, 0, 2, 3)), (5, (0, 1, 3, 2)), (6, (0, 1, 2, 3))]
)
@pytest.mark.parametrize("is_indexed", [True, False])
def test_lists_strips_and_fans_face_the_same_way(gltf, look, mode, order, is_indexed):
    rows = list(order)
    primitive = (
        gltf.square(indices=order) if is_indexed else gltf.square(SQUARE[rows], (), SQUARE_UV[rows])
    )
    primitive["mode"] = mode
    assert (look().depth_m[8:24, 8:24] == 2).all()


@pytest.mark.parametrize(
    "placing",
    [
        {"translation": [0, 1, 0], "camera": 0},
        {"scale": [-1.5, 1.5, 1.5]},
        {"matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1]},
        {"rotation": [0, math.sqrt(0.5), 0, math.sqrt(0.5)], "scale": [1, 1.5, 1]},
    ],
)
def test_a_mesh_moves_with_any_node_above_it(gltf, look, placing):
    gltf.square()
    gltf["scenes"][0]["nodes"] = [gltf.add("nodes", children=[0], **placing)]
    assert look().depth_m[16, 16] == pytest.approx(3)
    del gltf["scenes"]
    assert look().depth_m[16, 16] == pytest.approx(3)


def test_sparse_interleaved_and_quantised_accessors(gltf, look):
    primitive = gltf.square(baseColorTexture={"index": gltf.texture(QUARTERS)})
    stored = np.hstack([SQUARE * [1, 9, 1], SQUARE_UV * 32767, np.zeros((4, 1))]).astype("i2")
    shared = {"bufferView": gltf.view(stored.tobytes(), byteStride=12)}
    sparse = {
        "count": 4,
        "indices": {"bufferView": gltf.view(bytes([3, 2, 1, 0])), "componentType": 5121},
        "values": {"bufferView": gltf.view(SQUARE[::-1].astype("i2").tobytes())},
    }
    primitive["attributes"] = {
        "POSITION": gltf.accessor(stored[:, :3], sparse=sparse, **shared),
        "TEXCOORD_0": gltf.accessor(stored[:, :2], byteOffset=6, normalized=True, **shared),
    }
    gltf["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert quarters(look()) == [RED, GREEN, BLUE, WHITE] and look().depth_m[16, 16] == 2


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ({}, [RED, GREEN, BLUE, WHITE]),
        ({"wrapS": 33071}, [GREEN, GREEN, WHITE, WHITE]),
        ({"wrapT": 33071}, [BLUE, WHITE, BLUE, WHITE]),
        ({"wrapS": 33648, "wrapT": 33648}, [WHITE, BLUE, GREEN, RED]),
    ],
)
def test_a_texture_repeats_clamps_or_mirrors(gltf, look, sampler, expected):
    gltf.square(uv=SQUARE_UV + 1, baseColorTexture={"index": gltf.texture(QUARTERS, **sampler)})
    assert quarters(look()) == expected


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ({"offset": [0.5, 0]}, [GREEN, RED, WHITE, BLUE]),
        ({"scale": [0.5, 1], "offset": [0.5, 0]}, [GREEN, GREEN, WHITE, WHITE]),
        # The coordinates turn anticlockwise, so the picture turns clockwise.
        ({"rotation": math.pi / 2}, [BLUE, RED, WHITE, GREEN]),
    ],
)
def test_a_texture_transform_is_applied(gltf, look, transform, expected):
    extensions = {"KHR_texture_transform": transform}
    gltf.square(baseColorTexture={"index": gltf.texture(QUARTERS), "extensions": extensions})
    gltf["extensionsRequired"] = list(extensions)
    assert quarters(look()) == expected


def test_a_samplers_filters_are_followed(gltf, look):
    stripes = np.tile(np.array([0, 255], np.uint8), (64, 32))
    gltf.square(uv=SQUARE_UV + 1 / 128, baseColorTexture={"index": gltf.texture(stripes)})
    assert look().rgb[16, 16, 0] == 128 and len(np.unique(look(400).rgb)) > 2
    gltf["samplers"][0].update(minFilter=9729, magFilter=9728)
    assert look().rgb[16, 16, 0] == 0 and np.unique(look(400).rgb).tolist() == [0, 255]


def test_a_16_bit_png_keeps_its_grey(gltf, look):
    gltf.square(baseColorTexture={"index": gltf.texture(np.full((3, 5), 0x4000, np.uint16))})
    assert quarters(look()) == [[64, 64, 64]] * 4


def test_a_linked_image_is_read_only_from_the_scenes_folder(gltf, look, scene):
    gltf.square(baseColorTexture={"index": gltf.texture(QUARTERS)})
    png = gltf.binary[: gltf["bufferViews"][0]["byteLength"]]
    scene.with_name("my wall.png").write_bytes(png)
    for uri in ("my%20wall.png", f"data:image/png;base64,{base64.b64encode(png).decode()}"):
        gltf["images"] = [{"uri": uri}]
        assert quarters(look())[0] == RED
    gltf["images"] = [{"uri": f"../{scene.parent.name}/my wall.png"}]
    with pytest.raises(InputError, match="outside its folder"):
        look()


@pytest.mark.parametrize(
    ("feature", "kind", "fields"),
    [
        ("GPU instancing", "nodes", {"extensions": {"EXT_mesh_gpu_instancing": {}}}),
        ("morph target weights", "meshes", {"weights": [1]}),
        ("skinning", "nodes", {"skin": 0}),
        ("alpha mask", "materials", {"alphaMode": "MASK"}),
        (
            "second UV set",
            "materials",
            {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, "texCoord": 1}}},
        ),
    ],
)
def test_a_feature_that_habitat_ignores_is_named(gltf, look, caplog, feature, kind, fields):
    primitive = gltf.square(baseColorTexture={"index": gltf.texture(QUARTERS)})
    primitive["targets"] = [{"POSITION": gltf.accessor(SQUARE)}]
    plain = look()
    gltf[kind][0].update(fields)
    assert all(map(np.array_equal, look(), plain))
    (warning,) = caplog.messages
    assert feature in warning and "room.glb" in warning


def test_lines_get_a_warning(gltf, look, caplog):
    gltf.square()
    gltf.square(SQUARE / 2)["mode"] = 1
    assert look().depth_m[16, 16] == 2 and "points or lines" in caplog.text


def test_a_y_up_scene_lies_on_its_side_until_its_stage_config_says_so(scene, caplog):
    trimesh.creation.box(bounds=[(0, 0, 0), (8, 3, 6)]).export(scene)
    assert read_glb(scene)[0].vertices.max(axis=0).tolist() == [8, 6, 0]
    assert "seems to be Y-up" in caplog.text and "room.stage_config.json" in caplog.text
    caplog.clear()
    config = scene.with_suffix(".stage_config.json")
    config.write_text(json.dumps({"render_asset": "room.glb", **Y_UP}), "utf-8-sig")
    assert read_glb(scene)[0].vertices.max(axis=0).tolist() == [8, 3, 6] and not caplog.text
    config.write_text(json.dumps({"up": [0, 2, 0], "front": [1, 0, 0], "shader_type": "pbr"}))
    assert read_glb(scene)[0].vertices.min(axis=0).tolist() == [0, 0, -8]
    assert "shader_type" in caplog.text
    config.write_text(json.dumps({"scale": [2, 2, 2], "origin": [1, 0, 0]}))
    with pytest.raises(InputError, match="sets origin, scale, which the embedded simulator"):
        read_glb(scene)


@pytest.mark.parametrize("size", [(8, 6, 3), (20, 1.5, 2.6), (3, 9, 8)])
def test_z_up_rooms_corridors_and_tall_houses_get_no_warning(scene, caplog, size):
    trimesh.creation.box(size).export(scene)
    assert read_glb(scene) and not caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"up": [0, 1, 0]}', "right angles"),
        ('{"up": "y"}', "three numbers"),
        ('{"up": [0, 0, 0]}', "no length"),
        ('{"Up": [0, 1, 0]}', "must be spelt"),
        ("[]", "not a JSON object"),
        ("{", "line 1"),
    ],
)
def test_a_bad_stage_config_is_refused(gltf, look, scene, text, cause):
    gltf.square()
    scene.with_suffix(".stage_config.json").write_text(text)
    with pytest.raises(InputError, match=rf"room\.stage_config\.json.*{cause}"):
        look()


def leaves(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, (dict, list)):
            yield from leaves(item)


def test_any_wrong_field_is_refused_by_name_or_does_no_harm(gltf, scene):
    gltf.square(baseColorTexture={"index": gltf.texture(QUARTERS)}, baseColorFactor=[1, 1, 1, 1])
    gltf["nodes"][0].update(children=[], translation=[0, 0, 0])
    refused = 0
    for place in range(len(list(leaves(gltf)))):
        for junk in (None, -1, 10**12, 1e300, "x", [0], {}):
            damaged = copy.deepcopy(gltf)
            parent, key = list(leaves(damaged))[place]
            parent[key] = junk
            try:
                (surface,) = read_glb(damaged.write(scene))
            except InputError as error:
                assert "room.glb" in str(error)
                refused += 1
            else:
                assert surface.faces.max() < len(surface.vertices)
                assert np.isfinite(surface.vertices).all()
    assert refused > 300


@pytest.mark.parametrize(
    ("case", "colour", "warning"),
    [
        ("control", BLUE, ""),
        ("fan", RED, ""),
        ("camera-parent", RED, ""),
        ("integer-uv", BLUE, ""),
        ("wrap", BLUE, ""),
        ("texture-transform", BLUE, ""),
        ("png16", [64, 64, 64], ""),
        ("sparse", RED, ""),
        ("y-up", None, "Y-up"),
        ("instancing", None, "instancing"),
        ("morph", None, "morph"),
        ("second-uv", None, "second UV"),
        ("alpha", None, "alpha"),
    ],
)
def test_scenes_that_were_drawn_on_habitat_sim(case, colour, warning, caplog):
    simulator = open_simulator()
    simulator.load(reference(f"cases/field-reports/glb-{case}/data/00001-room/room.glb"))
    assert warning in caplog.text and len(caplog.messages) == bool(warning)
    if colour:
        eye = Pose.from_angles((0, 1.5, 0), 0, math.radians(-30))
        rgb, depth_m = simulator.render(Camera(640, 480, 120), eye)
        assert (rgb[240, 320].tolist(), round(float(depth_m[240, 320]), 2)) == (colour, 2.31)
