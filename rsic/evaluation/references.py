"""The references of `score` and `compare`: a dataset, several files, or columns beside the predictions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.dataset import Dataset
from rsic.data.formats.columns import caption_columns, is_reference, names_an_image, names_in
from rsic.data.formats.json_jsonl import images_in
from rsic.data.formats.table import read_rows
from rsic.data.layout import is_caption_file
from rsic.data.loading import check_text, dataset_of, read_dataset
from rsic.errors import InputError
from rsic.evaluation.predictions import Predictions, Roles, Source, read_source, rows_of
from rsic.evaluation.row_order import align

References = Source | Sequence[Source] | None
"""One source, a list of files, or None if the predictions have their references beside them."""

_LABEL = "the reference list"
_LINE = "line number"


def read_references(
    references: References, systems: Sequence[Predictions], text: str, roles: Roles, group_by: str | None = None
) -> Dataset:
    check_text(text)
    if len({bool(system.naming) for system in systems}) > 1:
        raise InputError(f"only one of {systems[0].where} and {systems[1].where} names its images. Name them in both.")
    if not systems[0].naming and (asked := roles.get("image")):
        raise InputError(systems[0].lacks(asked[0]))
    for system in systems if references is None or systems[0].naming else ():  # other files' lines must stay aligned
        system.keep_captions()
    if references is None:
        return _beside(systems, roles, group_by)
    sources: list[Any] = list(references) if _are_files(references) else [references]  # type: ignore[arg-type]
    if not systems[0].naming:
        return _merged([_aligned(source, systems, roles, group_by) for source in sources])
    optional = [name for names in roles.values() for name in names if any(system.has(name) for system in systems)]
    return _merged([_named(source, text, roles, optional, group_by) for source in sources])


def _are_files(references: object) -> bool:
    """A list of strings could also be a caption for each image."""
    if not isinstance(references, list | tuple) or not references:
        return False
    return all(
        isinstance(each, os.PathLike) or (isinstance(each, str) and (is_caption_file(each) or _is_a_path(each)))
        for each in references
    )


def _is_a_path(text: str) -> bool:
    return "://" in text[:10] or (bool(text) and os.path.exists(text))  # noqa: PTH110  # it accepts any text


def _named(source: Source, text: str, roles: Roles, optional: list[str], group_by: str | None) -> Dataset:
    if isinstance(source, str | os.PathLike):
        return read_dataset(str(source), text, columns=roles, optional=optional, group_by=group_by)
    file, document = read_source(source, _LABEL, roles)
    file.text, file.optional, file.group_by = text, optional, group_by
    file.is_table = any(name not in optional for names in roles.values() for name in names)
    return dataset_of(file, images_in(document, file))


def _aligned(source: Source, systems: Sequence[Predictions], roles: Roles, group_by: str | None) -> Dataset:
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    file, document = (None, None) if is_folder else read_source(source, _LABEL, roles)
    rows = rows_of(file, document, is_reference) if file else []
    if not file or any(names_an_image(cells) for _, cells in rows[:1]):
        raise InputError(
            f"{systems[0].where} names no images, and {file.address if file else source} does, so they cannot be "
            "matched. Add each image's name, or pass --column image=NAME. Or give references with a line for each row."
        )
    file.group_by = group_by
    return _by_position(file, rows, systems)


def _by_position(file: CaptionFile, rows: list[Row], systems: Sequence[Predictions]) -> Dataset:
    file.problems.raise_if_any(file.address)
    align([*((system.file, system.rows) for system in systems), (file, rows)])
    file.columns = {**file.columns, "image": [_LINE]}
    numbered = [(place, c | {_LINE: at} if isinstance(c, dict) else c) for at, (place, c) in enumerate(rows, 1)]
    dataset = dataset_of(file, read_rows(numbered, file))
    return replace(dataset, images=tuple(replace(image, id=int(image.file), file="") for image in dataset.images))


def _beside(systems: Sequence[Predictions], roles: Roles, group_by: str | None) -> Dataset:
    found = [dataset for system in systems if (dataset := _own_references(system, systems, roles, group_by))]
    if not found:
        raise InputError(
            f"{systems[0].where} holds no references. Its fields are: {', '.join(systems[0].columns[:20])}. "
            "Give the references after the predictions, or name their field: --column reference=NAME."
        )
    first, last = ({str(i.id): sorted(i.captions) for i in dataset.images} for dataset in (found[0], found[-1]))
    if different := [key for key in first if last.get(key, first[key]) != first[key]]:
        raise InputError(
            f"{found[0].address} and {found[-1].address} have different references for {different[0]}. "
            "Give the references to use after the predictions."
        )
    return found[0]


def _own_references(
    system: Predictions, systems: Sequence[Predictions], roles: Roles, group_by: str | None
) -> Dataset | None:
    file = CaptionFile(
        system.file.files, system.file.name, columns=roles, optional=system.file.optional, group_by=group_by
    )
    rows = list(system.rows)
    # {"predictions": ..., "references": ...} has them in two parts.
    apart = rows_of(file, system.document, is_reference) if isinstance(system.document, dict) else None
    if apart is not None and not _are_among(rows, dict(apart)):
        rows, file.notes = apart, []
        if not any(map(is_reference, system.document)):
            return None
    else:
        file.prediction = system.given = system.field()
        if not caption_columns(replace(file, notes=[]), names_in(rows), rows):
            return None
    if not system.naming:
        return _by_position(file, rows, systems)
    if file.prediction:  # a file name is the surer of the two
        file.columns = system.file.columns = {**roles, "image": system.naming[-1:], "id": system.naming[-1:]}
    return dataset_of(file, read_rows(rows, file))


def _are_among(rows: list[Row], others: dict[str, Any]) -> bool:
    """The predictions may have gained a field, or lost the rows of other tasks."""
    return all(isinstance(other := others.get(place), dict) and other.items() <= cells.items() for place, cells in rows)


def _merged(parts: list[Dataset]) -> Dataset:
    """Each file has one more reference, or several, for the same images."""
    first, *others = parts
    captions = [{str(image.id): image for image in part.images} for part in parts]
    for part, images in zip(others, captions[1:], strict=True):
        is_alike = all(key in images and images[key].file == image.file for key, image in captions[0].items())
        if not is_alike or len(images) != len(captions[0]) or part.tokenizer != first.tokenizer:
            raise InputError(
                f"{first.address} and {part.address} list different images. Several files of references must each "
                "cover the same ones. For a file for each split, pass their folder. For two systems, use rsic compare."
            )
    if not others:
        return first
    merged = (
        replace(image, captions=tuple(words for each in captions for words in each[key].captions))
        for key, image in captions[0].items()
    )
    return replace(
        first,
        images=tuple(
            replace(i, wordless_captions=sum(c[str(i.id)].wordless_captions for c in captions)) for i in merged
        ),
        notes=tuple(note for part in parts for note in part.notes),
        changes=frozenset[str]().union(*(part.changes for part in parts)),
    )
