"""The perception nodes with trained weights, on a photograph, against plain transformers calls."""

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

from agentcanvas_flows.nodes import InputError
from tests.nodesets.perception.tiny import hf, plain_detections, plain_masks, torch

pytestmark = pytest.mark.slow

DETR, OWL = "facebook/detr-resnet-50", "google/owlvit-base-patch32"
DINO, SAM = "facebook/dinov2-small", "facebook/sam-vit-base"
# A portrait of Grace Hopper, 512 wide and 600 high.
PHOTO = np.array(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))
NOSE, FACE, TIE = (262, 225), [176, 127, 352, 336], [218, 410, 304, 527]


def folder_of(name):
    from huggingface_hub import snapshot_download

    wanted = {"allow_patterns": ["*.json", "*.txt", "*.safetensors"]}
    try:
        return snapshot_download(name, **wanted)
    except Exception as error:  # noqa: BLE001 - the hub raises many unrelated types
        pytest.skip(f"{name} cannot be downloaded: {error!s:.100}")


def holds(box, point):
    return box[0] < point[0] < box[2] and box[1] < point[1] < box[3]


def published_resnet(weights, x):
    """ResNet-50 as its paper gives it, on the weights under their names in DETR's checkpoint."""
    F, prefix = torch.nn.functional, "model.backbone.conv_encoder.model."

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{prefix}{conv}.weight"]
        parts = ("running_mean", "running_var", "weight", "bias")
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, *(weights[f"{prefix}{norm}.{part}"] for part in parts))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate([3, 4, 6, 3], 1):
        for block in range(depth):
            at, stride = f"layer{stage}.{block}.", 2 if stage > 1 and not block else 1
            y = unit(x, f"{at}conv1", f"{at}bn1").relu()
            y = unit(y, f"{at}conv2", f"{at}bn2", stride).relu()
            x = x if block else unit(x, f"{at}downsample.0", f"{at}downsample.1", stride)
            x = (x + unit(y, f"{at}conv3", f"{at}bn3")).relu()
    return x


def test_detr_without_timm_is_the_published_network_and_finds_a_person(nodes):
    from safetensors.torch import load_file

    folder, settings = folder_of(DETR), {"model": DETR, "image_side": 320}
    found = nodes.fire("perception__detect", {"image": PHOTO, "labels": "person, bed"}, **settings)
    assert found["labels"] == ["person"] and holds(found["boxes"][0], NOSE)
    assert folder.endswith(nodes.prepare("perception__detect", **settings)[0]["revision"])

    [model] = nodes._nodesets["perception"]._models.values()
    pixels = torch.randn(1, 3, 70, 90, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours = model.network.model.backbone.model(pixels).feature_maps[-1]
    published = published_resnet(load_file(f"{folder}/model.safetensors"), pixels)
    np.testing.assert_allclose(ours, published, atol=1e-3)

    size = {"shortest_edge": 320, "longest_edge": 533}
    processor = hf.AutoImageProcessor.from_pretrained(folder, size=size)
    boxes, scores, _ = plain_detections(model.network, processor, PHOTO, 0.5)
    np.testing.assert_allclose(found["boxes"], boxes[:1], atol=1e-2)
    np.testing.assert_allclose(found["scores"], scores[:1], atol=1e-5)
    # Its config names doors, but COCO has no example of one.
    with pytest.raises(InputError, match="not trained to find 'door'"):
        nodes.prepare("perception__detect", labels="door", **settings)


def test_dinov2s_embeddings_are_its_class_tokens(nodes):
    folder, images = folder_of(DINO), [PHOTO, PHOTO[:, ::-1].copy(), PHOTO[:300, :150]]
    rows = nodes.fire("perception__embed_images", {"images": images}, model=DINO)["embeddings"]
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(images=images, return_tensors="pt")
    with torch.no_grad():
        plain = hf.AutoModel.from_pretrained(folder)(**inputs).pooler_output
    np.testing.assert_allclose(rows, torch.nn.functional.normalize(plain), atol=1e-5)
    assert rows[0] @ rows[1] > 0.9 > rows[0] @ rows[2]


@pytest.mark.soak
def test_owl_vit_finds_a_face_by_name(nodes):
    folder, labels = folder_of(OWL), ["human face", "flag", "bed"]
    found = nodes.fire("perception__detect", {"image": PHOTO, "labels": labels})
    network = hf.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    processor = hf.AutoProcessor.from_pretrained(folder)
    boxes, scores, names = plain_detections(
        network, processor, PHOTO, 0.1, [labels], text_labels=[labels]
    )
    assert found["labels"] == names == labels[:2] and holds(found["boxes"][0], NOSE)
    np.testing.assert_allclose(found["boxes"], boxes, atol=1e-2)
    np.testing.assert_allclose(found["scores"], scores, atol=1e-5)


@pytest.mark.soak
def test_sam_cuts_out_what_is_in_a_box(nodes):
    folder = folder_of(SAM)
    found = nodes.fire("perception__segment_boxes", {"image": PHOTO, "boxes": [FACE, TIE]})
    network = hf.AutoModelForMaskGeneration.from_pretrained(folder)
    processor = hf.AutoProcessor.from_pretrained(folder)
    masks, scores = plain_masks(network, processor, PHOTO, input_boxes=[[FACE, TIE]])
    assert (found["masks"] != masks).sum() <= 5 and found["masks"][1, 480, 262]
    np.testing.assert_allclose(found["scores"], scores, atol=1e-4)
