import numpy as np
import pytest

from rsic.admin.gpu_check import differences
from rsic.data.splits import Split
from rsic.data.tokenizer import words_of
from rsic.device import Hardware, has_bf16
from rsic.pretrained import files
from rsic.pretrained.files import BaseModelRequest
from rsic.pretrained.tower import Tower
from rsic.spec.registry import Component
from rsic.spec.settings import Decoding, TrialConfig, defaults
from rsic.store import open_store
from rsic.training.pretrained import PretrainedTrial
from rsic.training.records import Task
from rsic.training.trial import ImageInputs
from tests.gpu.cases import Slow
from tests.tiny_models import FAST, LANGUAGE_MODELS, SIDE, save_tiny

TYPED = [("A wide road.", "A road."), ("Trees by a river.",), ("Two ponds.",), ("A road.",)]
WORDS = [tuple(words_of(text.lower().strip(".")) for text in image) for image in TYPED]
TRAIN, VAL = (Split(rows, [WORDS[r] for r in rows], rows, typed=[TYPED[r] for r in rows]) for rows in ([0, 1], [2, 3]))


def work_of(name, folder, **settings):
    """From pixels to captions. An epoch is one step, and SGD keeps a rounding error small."""
    is_prefix = name in LANGUAGE_MODELS
    request = BaseModelRequest(str(save_tiny(name, folder / name)), "language_model" if is_prefix else "model")
    base = request.fetch(open_store(folder / "store"))
    base = files.BaseModel.of(base.as_dict() | {"is_fast": is_prefix or name in FAST}, base.store)
    chosen = {"model": "prefix", "language_model": base.name} if is_prefix else {"model": base.name, "image_size": SIDE}
    chosen |= {"backbone": "toy", "min_word_count": 1, "max_words": 3, "lora_rank": 2, "optimizer": "sgd"} | settings
    config = TrialConfig(**defaults(chosen, "paper") | chosen)
    task = Task("toy", config, Component(config.model), Component("pce"), {}, TRAIN.key, base=base)
    pixels = np.random.default_rng(0).integers(0, 256, (4, SIDE, SIDE, 3), np.uint8)

    def work(device):
        arrays = {"pooled": pixels[:, 0, :, 0] / np.float32(255)} if is_prefix else Tower(base, SIDE, device)(pixels)
        tokenizer, widths = PretrainedTrial.new_tokenizer(task, TRAIN), {"pooled": arrays["pooled"].shape[1]}
        trial = PretrainedTrial(config, task.model, widths, tokenizer, None, Hardware(str(device)), base)
        trial.prepare(task, TRAIN, VAL, images := ImageInputs(arrays, np.arange(2)))
        captions = trial.caption(images, Decoding(2))
        losses = [trial.trainer.train_epoch(1)["loss"]]
        trial.restore(trial.checkpoint())
        losses += [trial.trainer.train_epoch(2)["loss"], trial.trainer.validation_loss()]
        assert next(trial.model.parameters()).device.type == device.type
        return {"features": arrays["pooled"], "captions": captions, "losses": np.array(losses)}

    return work


@pytest.mark.parametrize("name", ["gpt2", *map(Slow, (*FAST, "blip"))])
def test_a_pretrained_model_extracts_trains_and_captions_as_on_the_cpu(gpu, name, tmp_path):
    assert differences(work_of(str(name), tmp_path), gpu) == []


@pytest.mark.parametrize("name", [Slow("llava")])
def test_a_large_model_in_bf16_stays_near_the_cpus(gpu, name, tmp_path, monkeypatch):
    if not has_bf16(gpu):
        pytest.skip("this GPU has no native bf16")
    monkeypatch.setattr(files, "LARGE_PARAMETERS", 1_000)
    work = work_of(str(name), tmp_path, precision="bf16")
    assert differences(lambda device: {"losses": work(device)["losses"]}, gpu, tolerance=0.05) == []
