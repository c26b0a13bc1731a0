"""A trial's LoRA weights as the two files that peft loads. Writing them needs neither torch nor peft."""

import json

import safetensors.numpy

from rsic.pretrained.files import BaseModel
from rsic.spec.registry import repository_and_revision

ALPHA_PER_RANK = 2
PEFT_PREFIX = "base_model.model."
FILES = ("adapter_config.json", "adapter_model.safetensors")


def adapter_files(weights: bytes, rank: int, base: BaseModel) -> dict[str, bytes]:
    """`weights` are everything that the trial trained."""
    lora = {name: values for name, values in safetensors.numpy.load(weights).items() if name.startswith(PEFT_PREFIX)}
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": repository_and_revision(base.name)[0],
        "revision": base.commit,
        "r": rank,
        "lora_alpha": ALPHA_PER_RANK * rank,
        "target_modules": sorted({name.removeprefix(PEFT_PREFIX).rpartition(".lora_")[0] for name in lora}),
        "inference_mode": True,
    }
    contents = json.dumps(config, indent=1).encode(), safetensors.numpy.save(lora, {"format": "pt"})
    return dict(zip(FILES, contents, strict=True))
