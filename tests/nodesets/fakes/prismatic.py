"""A strict stand-in for the prismatic package, with arrays for tensors."""

import string
from types import SimpleNamespace

import numpy as np
from PIL import Image

LOADED = []


def load(model_id_or_path, hf_token=None, cache_dir=None):
    if model_id_or_path not in ("prism-dinosiglip+7b", "prism-clip+7b"):
        raise ValueError(f"Couldn't find {model_id_or_path}")
    LOADED.append(_Vlm(fused="dinosiglip" in model_id_or_path))
    return LOADED[-1]


class _PromptBuilder:
    def add_turn(self, role, message):
        assert role == "human"
        self._prompt = f"In: {message}\nOut:"

    def get_prompt(self):
        return self._prompt


class _Vlm:
    """Each token is twice as likely as the one before it in `string2idx`; a black frame is NaN."""

    __slots__ = ("_fused", "calls", "hooks", "llm_backbone", "placed", "vision_backbone")
    string2idx = {
        s: i for i, s in enumerate(["True", "False", "Yes", "No", *string.ascii_uppercase])
    }

    def __init__(self, fused):
        self._fused, self.calls, self.placed = fused, [], None
        self.hooks = []
        head = SimpleNamespace(register_forward_hook=self.hooks.append)
        llm = SimpleNamespace(get_output_embeddings=lambda: head)
        self.llm_backbone = SimpleNamespace(half_precision_dtype="bfloat16", llm=llm)
        self.vision_backbone = SimpleNamespace(image_transform=self._transform)

    def to(self, device, *, dtype):
        self.placed = device, dtype

    def get_prompt_builder(self):
        return _PromptBuilder()

    def _transform(self, image):
        assert isinstance(image, Image.Image) and image.mode == "RGB"
        pixels = np.asarray(image.resize((8, 8))).transpose(2, 0, 1)
        return {"dino": pixels, "siglip": pixels} if self._fused else pixels

    def generate_batch(self, pixel_values, texts, return_string_probabilities=None, **kwargs):
        towers = [pixel_values["dino"], pixel_values["siglip"]] if self._fused else [pixel_values]
        assert all(tower.shape == (1, 3, 8, 8) for tower in towers)
        assert kwargs == {"do_sample": False, "max_new_tokens": 1}
        assert isinstance(texts, list) and len(texts) == 1
        self.calls += texts
        weights = np.array([2.0 ** self.string2idx[s] for s in return_string_probabilities])
        return [(weights / (weights.sum() if towers[0].any() else np.nan)).tolist()]
