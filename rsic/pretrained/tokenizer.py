"""A pretrained model's own tokenizer, behind rsic's interface."""

from collections.abc import Iterable
from typing import Any

from rsic.data.dataset import Words
from rsic.data.subwords import on_one_line
from rsic.data.tokenizer import Tokenizer


class PretrainedTokenizer(Tokenizer):
    """The model reads its prompt in place of a start token, so `start` is never embedded."""

    unknown, is_typed = None, True

    def __init__(self, tokenizer: Any, end: int, size: int, context: str = "", lead: str = "") -> None:
        """A caption is encoded as the text that follows `context` and `lead`. `size` is the number of logits."""
        self._tokenizer, self._size, self._context, self._lead = tokenizer, size, context, lead
        self.start = self.end = end
        special = {*tokenizer.all_special_ids, *(i for i, t in tokenizer.added_tokens_decoder.items() if t.special)}
        self.banned = tuple(sorted(each for each in {*special, *range(len(tokenizer), size)} - {end} if each < size))
        self._before = self._ids(context)

    def __len__(self) -> int:
        return self._size

    def encode(self, caption: Words) -> list[int]:
        """Some tokenizers mark a word that begins a text, so the caption is encoded where the model will write it."""
        ids = self._ids(self._context + (text := self._lead + " ".join(caption)))
        return ids[len(self._before) :] if ids[: len(self._before)] == self._before else self._ids(text)

    def decode(self, ids: Iterable[int]) -> Words:
        return on_one_line(self._tokenizer.decode([each for each in ids if each != self.end], skip_special_tokens=True))

    def token(self, token_id: int) -> str:
        return "<END>" if token_id == self.end else self._tokenizer.decode([token_id]).strip()

    def as_json(self) -> dict[str, float]:
        """The rest is in the base model's files."""
        return {"tokens_per_word": self.tokens_per_word}

    def _ids(self, text: str) -> list[int]:
        """A caption that holds the name of a special token, such as <image>, stays text."""
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
