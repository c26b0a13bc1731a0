"""Subword tokenizers, which keep letter case, punctuation and any script."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rsic.data.dataset import Words
from rsic.data.splits import Split
from rsic.data.tokenizer import Tokenizer, words_of

MOST_SUBWORDS = 8_000
_SPECIAL = ("<END>", "<START>")


class SubwordTokenizer(Tokenizer):
    """Byte-level BPE. The special tokens are not in its alphabet, so no text can encode as one."""

    end, start, unknown, banned, is_typed = 0, 1, None, (1,), True

    def __init__(self, stored: dict[str, Any]) -> None:
        from tokenizers import models

        self._stored, self.tokens_per_word = stored, stored["tokens_per_word"]
        ids = {token: token_id for token_id, token in enumerate(stored["subwords"])}
        self._bpe = _byte_level(models.BPE(ids, list(map(tuple, stored["merges"]))))

    @classmethod
    def of(cls, train: Split, max_words: int) -> "SubwordTokenizer":
        from tokenizers import models, pre_tokenizers, trainers

        alphabet = pre_tokenizers.ByteLevel.alphabet()
        options: dict[str, Any] = {
            "vocab_size": MOST_SUBWORDS,
            "min_frequency": 2,
            "initial_alphabet": alphabet,
            "show_progress": False,
        }
        bpe = _byte_level(models.BPE())
        bpe.train_from_iterator((text for image in train.typed for text in image), trainers.BpeTrainer(**options))
        model = json.loads(bpe.to_str())["model"]
        subwords = sorted(model["vocab"], key=model["vocab"].get)
        return cls({"subwords": subwords, "merges": model["merges"], "tokens_per_word": 1.0}).fitted(train, max_words)

    def fitted(self, train: Split, max_words: int) -> "SubwordTokenizer":
        """The same subwords, with a limit that suits these captions."""
        return SubwordTokenizer(self._stored | {"tokens_per_word": tokens_per_word(self.encode, train, max_words)})

    def __len__(self) -> int:
        return len(_SPECIAL) + len(self._stored["subwords"])

    def encode(self, caption: Words) -> list[int]:
        return [len(_SPECIAL) + each for each in self._bpe.encode(" ".join(caption)).ids]

    def decode(self, ids: Iterable[int]) -> Words:
        return on_one_line(self._bpe.decode([each - len(_SPECIAL) for each in ids if each >= len(_SPECIAL)]))

    def token(self, token_id: int) -> str:
        return _SPECIAL[token_id] if token_id < len(_SPECIAL) else self._bpe.decode([token_id - len(_SPECIAL)]).strip()

    def as_json(self) -> dict[str, Any]:
        return self._stored


def _byte_level(model: Any) -> Any:
    import tokenizers

    bpe = tokenizers.Tokenizer(model)
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    return bpe


def on_one_line(text: str) -> Words:
    """A model may write line breaks, tabs and a terminal's control codes. They become spaces."""
    return words_of("".join(" " if c < " " or "\x7f" <= c <= "\x9f" or c in "\u2028\u2029" else c for c in text))


def tokens_per_word(encode: Callable[[Words], Sequence[int]], train: Split, max_words: int) -> float:
    """The captions' mean, or more if a caption of at most `max_words` words would otherwise be truncated."""
    pairs = {pair for image in zip(train.typed, train.captions, strict=True) for pair in zip(*image, strict=True)}
    lengths = [(len(encode(words_of(text))), len(words)) for text, words in pairs]
    longest = max((tokens for tokens, words in lengths if words <= max_words), default=0)
    return max(sum(tokens for tokens, _ in lengths) / sum(words for _, words in lengths), longest / max_words)
