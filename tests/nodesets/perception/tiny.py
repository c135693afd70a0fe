"""Perception models with random weights, saved as real ones are, and a way to fire their nodes."""

import asyncio
import string

import numpy as np
import pytest

from agentcanvas_flows.nodes import OUTPUTS_KEY, SAMPLES_KEY
from agentcanvas_flows.nodes.catalog import bundled_nodesets

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

_random = np.random.default_rng(0)
IMAGES = list(_random.integers(0, 256, (3, 48, 80, 3), dtype=np.uint8))
TALL = _random.integers(0, 256, (70, 40, 3), dtype=np.uint8)
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2, "initializer_range": 0.2}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
DETR_SIZE = {"shortest_edge": 64, "longest_edge": 128}
DETR = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 12}
DETR |= {"encoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2}


def _letters():
    """Return a CLIP tokenizer whose tokens are letters, and the config of a text tower for it."""
    letters = [*string.ascii_lowercase, *(f"{c}</w>" for c in string.ascii_lowercase)]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: number for number, token in enumerate(tokens)}
    ends = {"bos_token_id": len(vocab) - 2, "eos_token_id": len(vocab) - 1, "pad_token_id": 0}
    text = {**LAYERS, **ends, "vocab_size": len(vocab), "max_position_embeddings": 16}
    return hf.CLIPTokenizer(vocab=vocab, merges=[], pad_token="!", model_max_length=16), text


def detr():
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    names = dict(enumerate(["N/A", "couch", "potted plant", "tv"]))
    config = hf.DetrConfig(
        backbone_config=backbone, decoder_layers=1, init_std=0.5, id2label=names, **DETR
    )
    network = hf.DetrForObjectDetection(config)
    torch.nn.init.normal_(network.model.query_position_embeddings.weight, std=5)
    return network, hf.DetrImageProcessor(size=DETR_SIZE)


def owlv2():
    tokenizer, text = _letters()
    config = hf.Owlv2Config(text_config=text, vision_config=VISION, projection_dim=32)
    network = hf.Owlv2ForObjectDetection(config)
    for head in (network.class_head, network.box_head):
        for weights in head.parameters():
            torch.nn.init.normal_(weights, std=0.1)
    return network, hf.Owlv2Processor(hf.Owlv2ImageProcessor(size=SQUARE), tokenizer)


def grounding_dino():
    # The model finds the ends of phrases by BERT's numbers for them.
    fixed = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    fixed |= dict(enumerate(["ground", "chair", "potted", "plant", "a", "b"], 200))
    tokenizer = hf.BertTokenizer(vocab={fixed.get(n, f"w{n}"): n for n in range(1030)})
    backbone = hf.SwinConfig(
        embed_dim=8, depths=[1] * 3, num_heads=[1] * 3, window_size=2, out_indices=[2, 3]
    )
    config = hf.GroundingDinoConfig(
        backbone_config=backbone,
        text_config={"model_type": "bert", **LAYERS, "vocab_size": 1030},
        num_feature_levels=2,
        decoder_layers=2,
        max_text_len=16,
        **DETR,
    )
    network = hf.GroundingDinoForObjectDetection(config)
    # Small logits, so that no score is rounded to 1.
    network.model.decoder.layer_norm.weight.data *= 0.1
    images = hf.GroundingDinoImageProcessor(size=DETR_SIZE)
    return network, hf.GroundingDinoProcessor(images, tokenizer)


def sam():
    vision = {**LAYERS, "image_size": 64, "patch_size": 8, "output_channels": 32, "mlp_dim": 32}
    config = hf.SamConfig(
        vision_config={**vision, "num_pos_feats": 16, "window_size": 2, "global_attn_indexes": [0]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64, "patch_size": 8},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "iou_head_hidden_dim": 32},
        initializer_range=0.2,
    )
    images = hf.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    return hf.SamModel(config), hf.SamProcessor(images)


def _depth(kind):
    layers = {**VISION, "num_hidden_layers": 2, "reshape_hidden_states": False}
    config = hf.DepthAnythingConfig(
        backbone_config=hf.Dinov2Config(**layers, out_indices=[1, 2]),
        patch_size=8,
        reassemble_hidden_size=32,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[8, 8],
        fusion_hidden_size=8,
        head_hidden_size=8,
        depth_estimation_type=kind,
        max_depth=20 if kind == "metric" else 1,
        initializer_range=0.15,
    )
    return hf.DepthAnythingForDepthEstimation(config), hf.DPTImageProcessor(size=SQUARE)


def metric():
    return _depth("metric")


def relative():
    return _depth("relative")


def clip():
    tokenizer, text = _letters()
    config = hf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=8)
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return hf.CLIPModel(config), hf.CLIPProcessor(images, tokenizer)


def siglip():
    tokenizer, text = _letters()
    config = hf.SiglipConfig(text_config=text, vision_config=VISION)
    return hf.SiglipModel(config), hf.SiglipProcessor(
        hf.SiglipImageProcessor(size=SQUARE), tokenizer
    )


def dinov2():
    network = hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VISION))
    return network, hf.BitImageProcessor(size={"shortest_edge": 32}, crop_size=32)


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(**VISION)), hf.ViTImageProcessor(size=SQUARE)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    return hf.ResNetForImageClassification(config), hf.ViTImageProcessor(size=SQUARE)


class Nodes:
    """The bundled nodes, each nodeset loaded once."""

    def __init__(self):
        self._nodesets = {}

    def prepare(self, node_type, **config):
        name = node_type.partition("__")[0]
        nodeset = self._nodesets.setdefault(name, type(bundled_nodesets()[name].instance)())
        return asyncio.run(nodeset.prepare([(node_type, config)]))["models"]

    def fire_all(self, node_type, samples, **config):
        """Fire a batch as a host does. Each output has its log as a dict under "log"."""
        self.prepare(node_type, **config)
        tools = self._nodesets[node_type.partition("__")[0]].get_tools()
        node = next(tool for tool in tools if tool.node_type == node_type)
        node.config = config
        outputs = asyncio.run(node.forward({SAMPLES_KEY: samples}, None))[OUTPUTS_KEY]
        return [each | {"log": {e["key"]: e["value"] for e in each["_log"]}} for each in outputs]

    def fire(self, node_type, inputs, **config):
        return self.fire_all(node_type, [inputs], **config)[0]


def plain_detections(network, processor, image, threshold, text=None, **further):
    """Return transformers' own boxes, scores and labels for one image, the best first."""
    texts = {} if text is None else {"text": text}
    with torch.no_grad():
        outputs = network(**processor(images=image, return_tensors="pt", **texts))
    grounded = "" if text is None else "grounded_"
    [found] = getattr(processor, f"post_process_{grounded}object_detection")(
        outputs, threshold=threshold, target_sizes=[image.shape[:2]], **further
    )
    order = found["scores"].argsort(descending=True, stable=True).tolist()
    labels = found.get("text_labels") or found["labels"].tolist()
    boxes = found["boxes"].numpy().clip(0, image.shape[1::-1] * 2)
    return boxes[order], found["scores"].numpy()[order], [labels[i] for i in order]


def plain_masks(network, processor, image, multimask=False, **prompts):
    """Return transformers' own best mask and its score for each object."""
    inputs = processor(images=image, return_tensors="pt", **prompts)
    with torch.no_grad():
        outputs = network(**inputs, multimask_output=multimask)
    [masks] = processor.post_process_masks(
        outputs.pred_masks, inputs["original_sizes"], inputs["reshaped_input_sizes"]
    )
    scores, best = outputs.iou_scores[0].max(-1)
    return masks[torch.arange(len(best)), best].numpy(), scores.numpy()
