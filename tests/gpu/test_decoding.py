import numpy as np
import pytest

from rsic.admin.gpu_check import TOKENIZER, differences, toy_trainer
from rsic.decoding.captions import token_probabilities, write_candidates
from rsic.spec.settings import Decoding
from tests.gpu.cases import config_of, slow_except

DECODERS = {
    "greedy": Decoding(5, no_repeat_ngram=2),
    "beam": Decoding(5, beam_width=3, length_penalty=0.7, no_repeat_ngram=2),
    "sampling": Decoding(5, temperature=0.8),
}


@pytest.mark.parametrize("model", slow_except("lstm", "updown", "transformer"))
def test_each_decoder_writes_the_cpus_captions(gpu, model):
    def captions(device):
        trainer, inputs = toy_trainer(config_of(model), device)
        found = {name: list(write_candidates(trainer.model, inputs, TOKENIZER, how)) for name, how in DECODERS.items()}
        explained = token_probabilities(trainer.model, inputs, [beam[0] for beam in found["beam"]], TOKENIZER, 5, top=2)
        assert found["greedy"] != found["sampling"] and {len(beam) for beam in found["beam"]} == {3}
        return found | {"confidences": np.array([confidence for confidence, _ in explained])}

    assert differences(captions, gpu) == []
