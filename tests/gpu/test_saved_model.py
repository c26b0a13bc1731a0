import numpy as np
import pytest

from rsic.admin.gpu_check import TRAIN, VAL, differences
from rsic.device import Hardware
from rsic.inference.captioner import Captioner
from rsic.inference.saved_model import SavedModel, save_model
from rsic.spec.registry import Component
from rsic.spec.settings import Decoding
from rsic.training.jobs import Training, TrainingData
from rsic.training.records import Task
from rsic.vision.extraction import FeatureSet
from tests.gpu.cases import OWN, Slow, config_of, drawn_images, extract, stored_backbone


@pytest.mark.parametrize("model", ["lstm", Slow("retrieval")])
def test_a_model_that_a_gpu_trained_and_saved_captions_alike_on_both(gpu, model, tmp_path):
    images, config = drawn_images(tmp_path / "images", 6), config_of(model, learning_rate=0.02)
    store, backbone = stored_backbone(tmp_path, f"{OWN}:backbone")
    features = FeatureSet.of(store, backbone, images, config.kinds.values(), salt="")
    extract(features, gpu)
    TRAIN.write(store)
    keys = {role: features.keys[kind] for role, kind in config.kinds.items()}
    task = Task("toy", config, Component(config.model), Component("pce"), keys, TRAIN.key)
    trial = Training(TrainingData(store, {"train": TRAIN, "val": VAL}, {}, Decoding(5)), task)
    for _ in range(3):
        trial.step(Hardware(str(gpu)))
    memory = task.lookup(store).memory()
    save_model(store, "best", task, trial.record, backbone, images.rendering, memory, Decoding(5, beam_width=2))

    def described(device):
        captioner = Captioner(SavedModel.open(tmp_path / "best", trust_code=True), device=device)
        records = list(captioner.describe(tmp_path / "images", confidence=True, query=TRAIN.captions[0][0][0]))
        assert len(records) == 6 and next(captioner._trial.model.parameters()).device.type == device.type
        numbers = np.array([(record["confidence"], record["similarity"], record["score"]) for record in records])
        return {"captions": [record["caption"] for record in records], "confidences and similarities": numbers}

    assert differences(described, gpu) == []
