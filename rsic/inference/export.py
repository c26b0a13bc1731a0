"""`rsic export`: a saved vision-language model with its adapter merged, as a folder that transformers or vLLM loads."""

import json
import tempfile
from pathlib import Path
from typing import Any

from rsic.errors import InputError, describe
from rsic.inference.saved_model import SavedModel, reporting_damage
from rsic.store import StrPath

PROMPT_FILE = "prompt.json"
FORMAT = 1


def export(address: StrPath, *, merged: StrPath) -> dict[str, Any]:
    """Write the merged model into the new folder `merged`. Returns the contents of its `prompt.json`."""
    saved, folder = SavedModel.open(address, trust_code=True), Path(merged).expanduser()
    if not saved.base or saved.config.language_model:
        raise InputError(
            f"{saved.store.address()} holds a {saved.config.model} model, and only a vision-language model can be "
            "merged. If its sweep had one too, run the spec again with --set name=NEW --set model=THAT, which trains "
            "nothing and saves that model."
        )
    if "://" in str(merged):
        raise InputError(f"--merged {merged}: give a folder on this machine, and copy it afterwards.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"--merged {folder} exists. Name a new or empty folder.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as temporary:
            about = _write(saved, staged := Path(temporary, "model"))
            staged.replace(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {describe(error)}. Name another folder.") from error
    return about


def _write(saved: SavedModel, folder: Path) -> dict[str, Any]:
    import safetensors.torch

    from rsic.models.adapted import merge_adapters
    from rsic.models.vision_language import PlainVisionLanguage, set_generation
    from rsic.pretrained.loading import load_network
    from rsic.pretrained.prompt import prompt_of
    from rsic.training.pretrained import PretrainedTrial

    assert saved.base
    config, base = saved.config, saved.base
    prompt, network = prompt_of(base, config.image_size, config.prompt), load_network(base, reads_images=True)
    with reporting_damage(saved.store):
        weights = safetensors.torch.load(saved.weights("model"))
        PlainVisionLanguage(network, prompt, config.lora_rank).load_state_dict(weights)
    merge_adapters(network)
    set_generation(network, PretrainedTrial.load_tokenizer(config, saved.vocabulary, base), saved.decoding)
    network.save_pretrained(folder)
    prompt.processor.save_pretrained(folder)
    about = {"format": FORMAT, "prompt": prompt.instruction, "text": prompt.text, "image_size": prompt.side}
    about |= {"base_model": base.name, "commit": base.commit}
    (folder / PROMPT_FILE).write_text(json.dumps(about, indent=1))
    return about
