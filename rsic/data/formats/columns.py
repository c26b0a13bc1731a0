"""Which column of a table names the images, and which holds the captions or a model's predictions."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rsic.data.caption_file import CaptionFile, Row, plain_name
from rsic.data.cleaning import is_unspaced
from rsic.errors import InputError, some, suggestion

SAMPLE_ROWS = 100

# All names are as `plain_name` writes them. Of these, the first that a table has is used.
FILES = ["filename", "imagefile", "imagefilename", "imagename", "imagepath", "imgname", "imgpath", "imgfile"]
FILES += ["filepath", "file", "path", "image", "img", "imgfilename", "fname", "filenames", "imagenames", "images"]
IDS = ("cocoid", "imageid", "imgid", "imageids")
VAGUE_IDS = ("name", "id")
_SPLITS = ("split", "subset", "partition", "set")
CONVERSATIONS = ("conversations", "conversation", "messages")

_TEXT = "(?:caption|text|sentence|description|answer)"
_USUAL = re.compile(r"(caption|text|raw|sentence|description|comment|reference)s?\d*")
_TRUTH = re.compile(rf"((?:groundtruth|gt|ref){_TEXT}?|(?:true|gold|target|actual|real|human|reference){_TEXT})s?\d*")
_OTHER = re.compile(rf"(textoutput|suffix|title|sent|cap|txt|(?:image|original)caption|{'|'.join(CONVERSATIONS)})s?\d*")
# These are the truth only beside a prediction. Elsewhere they are a class, or the answer to a question.
_BESIDE_PREDICTION = re.compile(r"(target|label|answer|actual|gold|truth|true|expected)s?\d*")

_PREDICTION = re.compile(
    rf"(?:pred|predict|predicted|prediction|generated|generation|gen|hyp|hypo|hypothes[ie]s|candidate){_TEXT}?s?"
    rf"|model(?:output|response|{_TEXT})s?|outputcaption|filteredresps"
)
_ANSWER = re.compile(r"(?:answer|response)s?")
# These may be a class, a path or a time, so they count only if they hold sentences.
_PERHAPS_PREDICTION = re.compile(r".*(?:pred|generat|hypothes).*|(?:output|outputtext|result|completion)s?")
_TWO_WORDS = re.compile(r"[^\W\d_]\W? [^\W\d_]")
_ROLES = {"image": "names the images", "caption": "holds the captions"}


@dataclass(frozen=True)
class Columns:
    image: str
    captions: list[str]
    split: str | None
    id: str | None
    group: str | None = None


def names_in(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(key for _, cells in rows if isinstance(cells, dict) for key in cells))


def columns_of(file: CaptionFile, names: Collection[str], sample: Sequence[Row]) -> Columns:
    """Find the column for each role, by the spec's `columns` and `split_by`, or else by the usual names."""
    file.column_names = [name for name in names if name and name not in file.hidden]
    images, captions = find(file, names, "image", (*FILES, *IDS, *VAGUE_IDS)), caption_columns(file, names, sample)
    if lacking := [role for role, found in {"image": images, "caption": captions}.items() if not found]:
        advice = "Rename" if file.hidden else "If the file has no header, add one. Otherwise rename"
        raise InputError(
            f"{file.address}: no column {', and none '.join(_ROLES[role] for role in lacking)}. "
            f"{_listed(file.column_names)} {advice} them, or name them in the spec: "
            f"columns: {{{', '.join(f'{role}: NAME' for role in lacking)}}}. "
            f"For `rsic audit` and `rsic score`: {' '.join(f'--column {role}=NAME' for role in lacking)}."
        )
    others = (("split", _SPLITS), ("id", IDS), ("group", ()))
    return Columns(images[0], captions, *(next(iter(find(file, names, *each)), None) for each in others))


def find(file: CaptionFile, names: Collection[str], role: str, usual: Iterable[str] = ()) -> list[str]:
    """The columns that the user has named for a role, or else those with a usual name."""
    given = ([file.split_by] if file.split_by else []) if role == "group" else file.columns.get(role, [])
    wanted = [key for key in given if key not in file.optional or named(names, key)]
    found = {key: named(names, key) for key in wanted or usual}
    if absent := [key for key in wanted if not found[key]]:
        shown = [name for name in names if name not in file.hidden]
        raise InputError(
            f'{file.address}: no column is named "{absent[0]}". {_listed(shown)}{suggestion(absent[0], shown)}'
        )
    if role != "caption" and (twice := next((same for same in found.values() if len(same) > 1), None)):
        raise InputError(f'{file.address}: the column "{twice[0]}" appears twice. Remove one.')
    return list(dict.fromkeys(name for same in found.values() for name in same))


def named(names: Iterable[str], wanted: str) -> list[str]:
    return [name for name in names if plain_name(name) == plain_name(wanted)]


def caption_columns(file: CaptionFile, names: Collection[str], sample: Sequence[Row]) -> list[str]:
    """One column, or several numbered ones of one kind. Two kinds are refused, as either may be meant."""
    if given := find(file, names, "caption"):
        return given
    names = [name for name in names if name != file.prediction]
    if file.prediction:  # beside a prediction, these hold its prompt
        names = [name for name in names if plain_name(name) not in ("text", *CONVERSATIONS)]
    usual = _kinds(_USUAL, names)
    rivals = _kinds(_TRUTH, names) | (_kinds(_ANSWER, names) if "text" in usual.values() else {})
    tiers = [usual | {name: kind for name, kind in rivals.items() if usual and holds_sentences(sample, name)}]
    tiers += [_kinds(pattern, names) for pattern in (_TRUTH, _OTHER, *[_BESIDE_PREDICTION] * bool(file.prediction))]
    tiers += [dict.fromkeys(named(names, "output"), "output")] * bool(named(names, "instruction"))  # Alpaca's layout
    found = next(filter(None, tiers), {})
    if not usual and len(set(found.values())) > 1:
        found = {name: kind for name, kind in found.items() if holds_sentences(sample, name)} or found
    if len(set(found.values())) > 1:
        raise InputError(
            f"{file.address}: the columns {some(list(found))} could each hold the captions. Rename the others, or "
            f"choose in the spec: columns: {{caption: {next(iter(found))}}}. For a command: --column caption=NAME."
        )
    if found and (file.prediction or not usual) and not set(found) & set(CONVERSATIONS):
        file.note(f"the {'references' if file.prediction else 'captions'} are read from {some(list(found))}.")
    return list(found)


def prediction_columns(names: Collection[str], sample: Sequence[Row]) -> tuple[list[str], list[str]]:
    """The columns whose names say that a model wrote them, and the others that hold captions."""
    texts = [name for name in names if not all(isinstance(value, int | float) for value in values_in(sample, name))]
    explicit = [
        name
        for name in texts
        if is_prediction(name)
        or is_answer(name)
        or (_PERHAPS_PREDICTION.fullmatch(plain_name(name)) and holds_sentences(sample, name))
    ]
    plain = _kinds(_USUAL, texts) or _kinds(_OTHER, texts) or _kinds(_USUAL, names)
    # Such as blip_caption, which may be the prediction beside a true caption.
    others = [name for name in texts if plain_name(name).endswith("caption") and holds_sentences(sample, name)]
    return explicit, [name for name in dict.fromkeys([*plain, *others]) if not (is_reference(name) or name in explicit)]


def is_prediction(name: str) -> bool:
    return bool(_PREDICTION.fullmatch(plain_name(name)))


def is_answer(name: str) -> bool:
    """Some tools call the prediction so, and others the truth."""
    return bool(_ANSWER.fullmatch(plain_name(name)))


def is_reference(name: str) -> bool:
    return bool(_TRUTH.fullmatch(plain_name(name)) or re.fullmatch(r"references?\d*", plain_name(name)))


def is_usual(name: str) -> bool:
    return bool(_USUAL.fullmatch(plain_name(name)))


def is_text(name: str) -> bool:
    return any(pattern.fullmatch(plain_name(name)) for pattern in (_USUAL, _TRUTH, _OTHER, _PREDICTION, _ANSWER))


def is_column(name: str, given: Mapping[str, list[str]]) -> bool:
    usual = (*FILES, *IDS, *_SPLITS, *(plain_name(each) for names in given.values() for each in names))
    return plain_name(name) in usual or is_text(name)


def names_a_file(record: Any) -> bool:
    return isinstance(record, dict) and any(plain_name(key) in FILES for key in record)


def names_an_image(record: Any) -> bool:
    return isinstance(record, dict) and any(plain_name(key) in (*FILES, *IDS, *VAGUE_IDS) for key in record)


def holds_sentences(sample: Sequence[Row], name: str) -> bool:
    texts = [str(value)[:1000] for value in values_in(sample, name) if value]
    return 2 * sum(bool(_TWO_WORDS.search(text)) or is_unspaced(text) for text in texts) > len(texts)


def values_in(sample: Sequence[Row], name: str) -> list[Any]:
    return [cells.get(name) for _, cells in sample[:SAMPLE_ROWS] if isinstance(cells, dict)]


def _kinds(pattern: re.Pattern[str], names: Iterable[str]) -> dict[str, str]:
    """The names that match, each with what it is apart from a plural or a number."""
    return {name: found[found.re.groups] for name in names if (found := pattern.fullmatch(plain_name(name)))}


def _listed(names: Iterable[str]) -> str:
    return f"The columns are: {some([name[:60] for name in names if name])}."
