"""`rsic score`: scoring files of predictions against reference captions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from rsic.data.categories import categories_of
from rsic.data.cleaning import without_bare_marks
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage, Dataset, Words
from rsic.data.formats.columns import named
from rsic.data.formats.conversations import is_a_request
from rsic.data.ptb import ScoringTokenizer, as_text
from rsic.errors import InputError, Note, count, log_note, some, suggestion
from rsic.evaluation.predictions import GROUP, NEARLY_ALL, Predictions, Source
from rsic.evaluation.references import References, read_references
from rsic.metrics.by_group import scores_by_group
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.registry import METRICS
from rsic.metrics.scores import Measurement, Scorer, mean_scores, signature
from rsic.metrics.significance import differences, intervals

FEW_IMAGES = 20
ROLES = ("prediction", "reference", "caption", "image", "id", "split")

Columns = Mapping[str, str | Sequence[str]] | None
Captions = dict[int | str, tuple[str, Any]]
"""A system's caption and group for each image."""


@dataclass(frozen=True)
class Selection:
    split: str
    images: list[CaptionedImage]
    candidates: list[list[Words]]
    """For each system, its caption of each image."""
    signature: str
    groups: list[int] | None
    """Each image's group, if a prediction file names groups."""
    texts: list[list[str]]
    """`candidates` as the files have them."""

    @property
    def about(self) -> dict[str, Any]:
        return {"signature": self.signature, "split": self.split, "images": len(self.images)}

    def system(self, run: Measurement, number: int) -> dict[str, Any]:
        empty = self.candidates[number].count(())
        return {"scores": mean_scores([run]), "intervals": intervals([run]), "empty_captions": empty}

    def comparison(self, a: Measurement, b: Measurement) -> dict[str, Any]:
        found, systems = differences([a], [b]), {"a": self.system(a, 0), "b": self.system(b, 1)}
        return {"verdict": found["cider"]["verdict"], "differences": found, **systems, **self.about}


def roles_of(columns: Columns) -> dict[str, list[str]]:
    roles = {role: [names] if isinstance(names, str) else list(names) for role, names in (columns or {}).items()}
    if unknown := [role for role in roles if role not in ROLES]:
        raise InputError(f'--column: "{unknown[0]}" is not one of {some(ROLES)}.{suggestion(unknown[0], ROLES)}')
    return roles


def read_files(
    systems: Sequence[Source], references: References, text: str, columns: Columns, group_by: str | None = None
) -> tuple[list[Predictions], Dataset]:
    """A named column applies to each file that has it. `caption` means the references, if they have that column."""
    roles = roles_of(columns)
    asked, either = roles.pop("prediction", []), roles.get("caption", [])
    if both := [*roles.pop("reference", []), *roles.pop("caption", [])]:
        roles["caption"] = both
    # With a name for each system, two columns of one file can be compared.
    each = [[name] for name in asked] if len(asked) == len(systems) else [asked] * len(systems)
    files = [Predictions.read(source, roles | {"prediction": own}) for source, own in zip(systems, each, strict=True)]
    for name in asked:
        keys = [key for file in files if isinstance(file.document, dict) for key in file.document]
        if not any(file.has(name) for file in files) and not named(keys, name):
            first = files[-1] if asked.index(name) else files[0]
            raise InputError(first.lacks(name) + suggestion(name, first.columns))
    dataset = read_references(references, files, text, roles, group_by)
    for file in files:
        unused = (found for name in either if not named(dataset.columns, name) for found in named(file.columns, name))
        file.given = file.given or next(unused, None)
    known = [*dataset.columns, *(name for file in files for name in file.columns)]
    if absent := [name for names in roles.values() for name in names if not named(known, name)]:
        raise InputError(f'--column: no file has a field "{absent[0]}".{suggestion(absent[0], known)}')
    return files, dataset


def select(files: list[Predictions], dataset: Dataset, split: str | None, subset: bool, note: Note) -> Selection:
    tokenizer = ScoringTokenizer.of(dataset)
    captions = [file.by_image(dataset, tokenizer) for file in files]
    for remark in dict.fromkeys([*(remark for file in files for remark in file.file.notes), *dataset.notes]):
        note(remark)
    split = _split(dataset, files, captions, split)
    listed = [image for image in dataset.images if split in (image.split, UNSPLIT)]
    captioned = [image for image in listed if image.captions]
    if split == UNSPLIT and (training := sum(image.split == "train" for image in captioned)):
        note(f"{training:,} of these images are in the training split. To score the test split, pass --split test.")
    if uncaptioned := len(listed) - len(captioned):
        note(f"left out {count(uncaptioned, 'image')} with no reference.")

    for file, system in zip(files, captions, strict=True):
        if not subset and (missing := [image.id for image in captioned if image.id not in system]):
            raise InputError(
                f"{file.where}: {len(missing):,} of the {len(captioned):,} images of {_named(dataset, split)} "
                f"are missing: {some(missing)}.\n"
                "Add them, or pass --subset to score the rest; the signature will show it."
            )
    images = [image for image in captioned if all(image.id in system for system in captions)]
    if not images:
        raise InputError(
            f"no image of {_named(dataset, split)} has a prediction in {' and '.join(f.where for f in files)}."
        )
    if len(images) < len(captioned):
        note(
            f"scoring {len(images):,} of {len(captioned):,} images. Do not rank these scores with those of another set."
        )
    _check_references(dataset, images, len(files) == 1 and files[0].where != dataset.address, note)

    candidates = [candidates_of(f, system, images, tokenizer, note) for f, system in zip(files, captions, strict=True)]
    changes = set[str]().union(*(file.file.cleaner.changes for file in files))
    name = ScoringTokenizer.of(dataset, changes).name if changes else tokenizer.name
    signed = signature([image.captions for image in images], name, len(captioned))
    texts = [[system[image.id][0] for image in images] for system in captions]
    return Selection(split, images, candidates, signed, _groups(captions, images, note), texts)


def check_can_differ(images: int, groups: list[int] | None) -> None:
    if images < 2:
        raise InputError("one image cannot tell two systems apart. Give predictions for two or more.")
    if groups and not max(groups):
        raise InputError("these images form one group, which cannot tell two systems apart. Score on more places.")


def candidates_of(
    file: Predictions, system: Captions, images: list[CaptionedImage], tokenizer: ScoringTokenizer, note: Note
) -> list[Words]:
    """The words of the system's caption for each image."""
    cleaner = file.file.cleaner
    words = [tokenizer(system[image.id][0], cleaner) for image in images]
    words = list(map(without_bare_marks, words)) if cleaner.has_bare_marks(words) else words
    for remark in (*cleaner.notes("prediction"), *_about_predictions(images, system, words)):
        note(f"{file.where}: {remark}")
    return words


def _groups(captions: list[Captions], images: list[CaptionedImage], note: Note) -> list[int] | None:
    """Each image's group. If the files disagree, the one with fewer groups counts."""
    found = []
    for system in (system for system in captions if any(group is not None for _, group in system.values())):
        groups_named = (system[image.id][1] for image in images)
        numbers: dict[object, int] = {}
        keys = (row if group is None else str(group) for row, group in enumerate(groups_named))
        found.append([numbers.setdefault(key, len(numbers)) for key in keys])
    if groups := min(found, key=max, default=None):
        note(f"the field {GROUP} puts these images in {count(max(groups) + 1, 'group')}. Each is resampled as a whole.")
    return groups


def _check_references(dataset: Dataset, images: list[CaptionedImage], may_be_a_system: bool, note: Note) -> None:
    first = " ".join(images[0].captions[0])
    if len(images) > 2 and is_a_request(first) and all(image.captions == images[0].captions for image in images):
        raise InputError(
            f'{dataset.address} has the same prompt for every image, "{first[:100]}", and no references. '
            "Pass the file with the ground truth, or name its field: --column reference=NAME."
        )
    if wordless := sum(image.wordless_captions for image in images):
        note(f"left out {count(wordless, 'reference')} with no words.")
    if may_be_a_system and all(len(image.captions) == 1 for image in images):
        note(f"{dataset.address} has one reference per image. If it holds predictions, use rsic compare.")
    if 1 < len(images) < FEW_IMAGES:
        note(f"CIDEr is unreliable on {len(images)} images: it gives no weight to the words that they all share.")


def _about_predictions(images: list[CaptionedImage], system: Captions, words: list[Words]) -> Iterator[str]:
    if unused := len(system) - len(images):
        yield f"left out {count(unused, 'prediction')} for other images than those scored."
    copies = sum(caption in image.captions for image, caption in zip(images, words, strict=True))
    if copies >= max(NEARLY_ALL * len(images), 2):
        yield (
            f"{copies:,} of {len(images):,} predictions equal one of their own references. "
            "Check that this is the model's output, and not the ground truth."
        )
    if empty := [image.id for image, caption in zip(images, words, strict=True) if not caption]:
        yield f"counted {count(len(empty), 'empty caption')} as 0: {some(empty)}."


def _split(dataset: Dataset, files: list[Predictions], captions: list[Captions], asked: str | None) -> str:
    """The split that was asked for, or else the one that the predictions belong to."""
    sizes = [Counter(image.split for image in dataset.images if image.id in system) for system in captions]
    where = "; ".join(
        f"{file.where} has {', '.join(f'{n:,} in {name}' for name, n in size.most_common())}"
        for file, size in zip(files, sizes, strict=True)
    )
    if asked is not None:
        split = SPLIT_NAMES.get(asked.strip().lower(), asked.strip().lower())
        choices = dict.fromkeys([*(image.split for image in dataset.images), UNSPLIT])
        if split not in choices:
            raise InputError(f'{dataset.address} has no split "{asked}". Give --split one of: {", ".join(choices)}.')
        if split != UNSPLIT and not all(split in size for size in sizes):
            raise InputError(f"--split is {split}, but {where}. Give that split's predictions, or leave the flag out.")
        return split
    (main, _), *others = sum(sizes, Counter[str]()).most_common()
    if not others:
        return main
    if all(len(system) == len(dataset.images) for system in captions):
        return UNSPLIT
    if all(len(size) == 1 for size in sizes):
        raise InputError(f"the files caption different splits: {where}. Give two of one split.")
    strays = [image.id for image in dataset.images if image.split != main and any(image.id in s for s in captions)]
    raise InputError(
        f"the predictions belong to several splits of {dataset.address}: {where}. Outside {main}: {some(strays)}.\n"
        "An id is the imgid, which need not be the number in the image's name. If the ids are right, pass --split."
    )


def _named(dataset: Dataset, split: str) -> str:
    return dataset.address if split == UNSPLIT else f"the {split} split of {dataset.address}"


def score(
    predictions: Source,
    references: References = None,
    *,
    columns: Columns = None,
    split: str | None = None,
    subset: bool = False,
    text: str = "tokens",
    meteor: bool = True,
    spice: bool = True,
    bertscore: str | None = None,
    per_image: bool = False,
    group_by: str | None = None,
    note: Note = log_note,
) -> dict[str, Any]:
    """Score predictions against reference captions, with 95% intervals and a signature."""
    files, dataset = read_files([predictions], references, text, columns, group_by)
    selection = select(files, dataset, split, subset, note)
    categories = categories_of(dataset, selection.images, group_by, note) if group_by else None
    (run,), selection = measure(selection, ExternalMetrics(meteor, spice, None, note, bertscore), note)
    result = selection.system(run, 0) | selection.about
    if categories:
        result["by_group"] = list(map(asdict, scores_by_group([run], categories)))
    if per_image:
        result["per_image"] = _per_image(run, selection, categories)
    return result


def _per_image(run: Measurement, selection: Selection, categories: list[str] | None) -> list[dict[str, Any]]:
    images = selection.images
    table: dict[str, Sequence[Any]] = {"image_id": [i.id for i in images], "file": [i.file or None for i in images]}
    table |= {"group": categories} if categories else {}
    table |= {metric: run.per_image(metric).tolist() for metric in METRICS if metric not in run.reasons}
    table |= {"caption": selection.texts[0], "references": [list(map(as_text, i.captions)) for i in images]}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def measure(selection: Selection, external: ExternalMetrics, note: Note) -> tuple[list[Measurement], Selection]:
    """The selection comes back with its whole signature."""
    with external:
        scorer = Scorer([image.captions for image in selection.images], external, selection.groups)
        runs = list(map(scorer.measure, selection.candidates))
    if "cider" in runs[0].reasons:
        note(f"CIDEr is null: {runs[0].reasons['cider']}")
    return runs, replace(selection, signature=selection.signature + external.signature)
