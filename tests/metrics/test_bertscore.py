import numpy as np
import pytest
import torch
import transformers

import rsic
from tests.helpers import call_rsic, finished_run, tiny_spec, write_json

# Their lengths are in no order, so a library that sorts them must undo that correctly.
PREDICTIONS = ["a wide road near trees", "a road", "", "two ponds by a very long river bank", "trees"]
REFERENCES = [["a road", "many trees near it"], ["a road"], ["a pond"], ["ponds", "a river"], ["a big forest of trees"]]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def files(folder):
    predictions = [{"image_id": number, "caption": text} for number, text in enumerate(PREDICTIONS)]
    references = [{"image_id": number, "caption": text} for number, texts in enumerate(REFERENCES) for text in texts]
    return write_json(folder / "a.json", predictions), write_json(folder / "r.json", {"annotations": references})


@torch.no_grad()
def plain_f1(encoder, *texts):
    tokenizer, network = encoder
    a, b = (network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 1:-1] for text in texts)
    cosines = torch.cosine_similarity(a[:, None], b[None], dim=-1).clamp(min=0)
    precision, recall = cosines.amax(dim=1).mean(), cosines.amax(dim=0).mean()
    return float(2 * precision * recall / (precision + recall))


def test_each_image_gets_the_f1_of_its_best_reference_with_an_interval_and_a_signature(tiny, tmp_path):
    encoder = [auto.from_pretrained(tiny("bert")) for auto in (transformers.AutoTokenizer, transformers.AutoModel)]
    pairs = zip(PREDICTIONS, REFERENCES, strict=True)
    expected = [max(plain_f1(encoder, text, each) for each in others) if text else 0 for text, others in pairs]

    found = rsic.score(*files(tmp_path), meteor=False, spice=False, bertscore=tiny("bert"), per_image=True)

    assert [row["bertscore"] for row in found["per_image"]] == pytest.approx(expected, abs=1e-5)
    low, high = found["intervals"]["bertscore"]
    assert low < found["scores"]["bertscore"] == pytest.approx(np.mean(expected), abs=1e-5) and np.mean(expected) < high
    assert "|bertscore:bert" in found["signature"] and "+layer-last+torchmetrics-" in found["signature"]


def test_the_command_shows_it_only_on_request_and_refuses_another_kind_of_model(tiny, tmp_path):
    command = "score", *files(tmp_path), "--no-meteor", "--no-spice"
    assert "BERTScore" not in call_rsic(*command).output
    assert "BERTScore" in call_rsic(*command, "--bertscore", tiny("bert")).output
    refused = call_rsic(*command, "--bertscore", tiny("gpt2"))
    assert refused.exit_code and "not a text encoder like BERT" in refused.output


def test_a_run_reports_it(tiny, twenty_scenes, tmp_path):
    results = finished_run(tiny_spec(twenty_scenes, epochs=1, bertscore=tiny("bert")), tmp_path)
    assert 0 < results["ranking"][0]["test"]["bertscore"] < 1 and "|bertscore:" in results["signatures"]["test"]
    assert "BERTScore" in (tmp_path / "runs/tiny/report.html").read_text()
