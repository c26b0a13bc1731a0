"""Other systems' prediction files, read for the held-out images of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rsic.data.dataset import CaptionedImage, Dataset, Words
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import InputError, Note, count, some
from rsic.evaluation.predictions import Predictions, Source
from rsic.evaluation.score import candidates_of

Splits = Mapping[str, Sequence[CaptionedImage]]


@dataclass(frozen=True)
class OutsideCaptions:
    name: str
    files: list[str]
    words: dict[str, list[Words]]
    """For each split that the files cover, the caption of each image."""


def read_outside(
    systems: Mapping[str, list[str]], dataset: Dataset, splits: Splits, note: Note
) -> list[OutsideCaptions]:
    """Each system must cover the last of `splits`, which a report shows, unless it has only test captions."""
    if not systems:
        return []
    found, tokenizer = [], ScoringTokenizer.of(dataset)
    for name, files in systems.items():
        try:
            words = read_system(files, dataset, splits, tokenizer, note)
        except InputError as error:
            raise InputError(f"outside.{name}: {error}") from None
        if words:
            found.append(OutsideCaptions(name, files, words))
        else:
            note(f"outside.{name} is left out: it has no validation captions, and the test split is not scored.")
    return found


def read_system(
    sources: Sequence[Source],
    dataset: Dataset,
    splits: Splits,
    tokenizer: ScoringTokenizer,
    note: Note,
    columns: Mapping[str, list[str]] = {},
) -> dict[str, list[Words]]:
    words: dict[int | str, Words] = {}
    wanted, places = [image for split in splits.values() for image in split], []
    for source in sources:
        file = Predictions.read(source, columns)
        if not file.naming:
            raise InputError(f"{file.where} names no images. Give each row an image_id or a file name.")
        for column in (column for names in columns.values() for column in names if not file.has(column)):
            raise InputError(file.lacks(column))
        file.keep_captions()
        captions = file.by_image(dataset, tokenizer)
        images = [image for image in wanted if image.id in captions]
        if twice := [image.id for image in images if image.id in words]:
            raise InputError(f"{file.where} repeats images of an earlier file: {some(twice)}. Give each system a name.")
        for remark in file.file.notes:
            note(remark)
        words |= zip((i.id for i in images), candidates_of(file, captions, images, tokenizer, note), strict=True)
        places.append(file.where)

    found, where = {}, " and ".join(places)
    for name, split in splits.items():
        if not (missing := [image.file or image.id for image in split if image.id not in words]):
            found[name] = [words[image.id] for image in split]
        elif name == list(splits)[-1] and (name == "test" or len(missing) < len(split)):
            raise InputError(
                f"{where} lacks {len(missing):,} of the {len(split):,} {name} images: {some(missing, 5)}. "
                "Add them, because scores on other images cannot be compared."
            )
        elif len(missing) < len(split):
            note(f"{where} lacks {count(len(missing), f'{name} image')}, so it gets no {name} scores.")
    return found
