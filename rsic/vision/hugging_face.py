"""Vision models of Hugging Face's `transformers` as backbones. Code from a model's repository is never run."""

import json
import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn

_DEFAULT_SIDE = 224


class VisionModel(nn.Module):
    def __init__(self, model: Any, pretrained_cfg: dict[str, Any]) -> None:
        """`pretrained_cfg` is as in timm: the size and normalisation of the input."""
        super().__init__()
        self.model, self.pretrained_cfg = model, pretrained_cfg
        self.num_prefix_tokens = 0

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the pooled features (any class token, then the mean of the patches) and the last block's output."""
        maps = self.model(pixel_values=images).last_hidden_state
        if maps.ndim == 4:
            return maps.mean(dim=(2, 3)), maps
        self.num_prefix_tokens = maps.shape[1] - math.isqrt(maps.shape[1]) ** 2
        patches = maps[:, self.num_prefix_tokens :].mean(dim=1)
        return torch.cat([maps[:, 0], patches], dim=1) if self.num_prefix_tokens else patches, maps


def architecture(name: str) -> dict[str, Any]:
    """The model's configuration and input format, as JSON."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    settings = json.loads(getattr(config, "vision_config", config).to_json_string(use_diff=False))
    # These would make the features' key depend on the model's location and the version of transformers.
    for key in ("_name_or_path", "transformers_version", "id2label", "label2id"):
        settings.pop(key, None)
    processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    size = processor.get("do_center_crop") and processor.get("crop_size") or processor.get("size") or _DEFAULT_SIDE  # noqa: RUF021
    side = min(filter(None, size.values())) if isinstance(size, dict) else size
    input_format = {"input_size": [3, side, side]} | {
        key: processor[f"image_{key}"] for key in ("mean", "std") if processor.get(f"image_{key}")
    }
    return {"transformers": settings, "config": input_format}


def build(known: dict[str, Any], weights_of: str | None = None) -> nn.Module:
    """`known` comes from `architecture`. Without `weights_of`, nothing is downloaded."""
    transformers.logging.set_verbosity_error()  # it lists each weight of a classifier that is left out
    transformers.logging.disable_progress_bar()
    # Either could name a kernel on the hub, which would be fetched and run.
    built_in = {"attn_implementation": None, "experts_implementation": None}
    config = transformers.AutoConfig.for_model(**known["transformers"] | built_in)
    if weights_of is None:
        model = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        return VisionModel(model, known["config"]).eval()
    model, loading = transformers.AutoModel.from_pretrained(
        weights_of, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # A classifier's checkpoint lacks the pooler, which is not read here.
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its files lack {len(missing)} of the network's tensors, such as {missing[0]}")
    return VisionModel(model, known["config"]).eval()
