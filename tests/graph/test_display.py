import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from agentcanvas_flows.graph import display
from agentcanvas_flows.runs import live

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def shown(pixels):
    return display.base64_to_image(display.serialize_for_display("IMAGE", pixels))


def test_an_image_comes_back_unchanged():
    assert np.array_equal(shown(RGB), RGB)


@pytest.mark.parametrize(
    "pixels",
    [np.array([[0, 1.0]]), np.array([[False, True]]), np.array([[[0], [255]]]), [[-5, 300]]],
    ids=["unit floats", "mask", "one channel", "out of range"],
)
def test_other_pixel_formats_are_drawn_from_black_to_white(pixels):
    assert shown(np.asarray(pixels)).tolist() == [[[0] * 3, [255] * 3]]


def test_depth_is_black_where_invalid_and_white_where_farthest():
    for farthest in np.linspace(0.1, 20, 50):
        depth = np.array([[0, np.nan, np.inf, farthest / 5, farthest]], np.float32)
        levels = display.base64_to_depth(display.serialize_for_display("DEPTH", depth))
        assert levels[0].tolist() == pytest.approx([0, 0, 0, 0.2, 1])


def test_a_list_is_encoded_item_by_item():
    encoded = display.serialize_for_display("LIST[IMAGE]", [RGB, None])
    assert encoded == [display.image_to_base64(RGB), None]


@pytest.mark.parametrize("wire_type", ["IMAGE", "DEPTH"])
def test_an_array_that_is_no_picture_is_described(wire_type):
    assert display.serialize_for_display(wire_type, np.zeros((3, 8, 8)))["shape"] == [3, 8, 8]
    assert display.serialize_for_display(wire_type, np.zeros((0, 0))) == []


def test_any_value_becomes_strict_json():
    value = {1: np.float32(0.5), "nan": float("nan"), "raw": b"ab", "pair": (np.arange(2), RGB)}
    value["self"] = value
    assert json.loads(json.dumps(display.to_plain(value), allow_nan=False)) == {
        "1": 0.5,
        "nan": "nan",
        "raw": {"__type": "bytes", "length": 2},
        "pair": [[0, 1], {"__type": "ndarray", "shape": [5, 7, 3], "dtype": "uint8"}],
        "self": "...",
    }


def test_a_pillow_picture_is_described_by_its_size():
    assert display.to_plain([Image.new("P", (4, 3))]) == ["a picture of 4x3"]


def test_an_object_without_a_repr_is_shown_by_its_class_name():
    class Map:
        pass

    value = {"maps": [Map()], "part": SimpleNamespace(of=object())}
    named = {"maps": ["<Map>"], "part": "namespace(of=<object>)"}
    assert display.serialize_for_display("ANY", value) == named
    assert live.encode({"step": 0, "containers": value})["containers"] == named
