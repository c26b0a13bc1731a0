import pytest
import torch

from rsic.decoding.captions import token_probabilities
from tests.zoo import END, START, TOKENIZER, UNKNOWN, ZOO, Table, build, features_of, stepped

CAPTIONS = [tuple("ab"), tuple("dcba"), tuple("c"), tuple("aab")]
MAX_WORDS = 4


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_confidence_and_likeliest_words_equal_those_of_each_image_alone(name):
    model, features = build(name), features_of(name)
    for image, (confidence, steps) in enumerate(
        token_probabilities(model, Table(features), CAPTIONS, TOKENIZER, MAX_WORDS, 2)
    ):
        targets = [*TOKENIZER.encode(CAPTIONS[image]), END][:MAX_WORDS]
        shares = stepped(model, features, image, targets).softmax(dim=1)
        own = shares[range(len(targets)), targets]
        assert confidence == pytest.approx(own.prod().item() ** (1 / len(targets)), rel=1e-3)
        assert [step["probability"] for step in steps] == pytest.approx(own.tolist(), abs=2e-4)
        shares[:, [START, UNKNOWN]] = 0
        likeliest = [[TOKENIZER.token(word) for word in row] for row in shares.topk(2).indices]
        assert [[each["word"] for each in step["likeliest"]] for step in steps] == likeliest
