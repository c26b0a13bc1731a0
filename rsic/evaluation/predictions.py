"""Reading a file of predictions in any format: which field holds them, and which image each one describes."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from rsic.data.caption_file import CaptionFile, Problems, Row, caption_text, plain_name
from rsic.data.dataset import CaptionedImage, Dataset, Words
from rsic.data.file_names import is_image
from rsic.data.formats import document_rows, is_json, read_document, read_table
from rsic.data.formats.cells import reader_of, texts_in
from rsic.data.formats.columns import (
    FILES,
    IDS,
    VAGUE_IDS,
    is_answer,
    is_prediction,
    named,
    names_in,
    prediction_columns,
)
from rsic.data.formats.conversations import conversation_in, has_prompts, with_turns, without_other_tasks
from rsic.data.formats.table import image_named
from rsic.data.json_file import as_read
from rsic.data.text_file import locate
from rsic.errors import InputError, count, some
from rsic.evaluation.image_index import ImageIndex
from rsic.store import Folder, StrPath, open_store

Source = StrPath | Sequence[Any] | Mapping[Any, Any]
"""A file's address, or the parsed contents of such a file."""
Roles = Mapping[str, list[str]]
"""The columns that the user has named for each role."""

GROUP = "image_group"
"""The field of a run's predictions that holds each image's group. The images of one group are resampled together."""
NEARLY_ALL = 0.9

_EXPECTED = (
    'Pass a file such as [{"image_id": 7, "caption": "a road"}, ...], the output of `rsic caption`, or a run\'s '
    "trials/ID/test.json. The references come after the predictions."
)


def groups_in(rows: Sequence[Mapping[str, Any]]) -> list[int]:
    """The group of each of a run's stored rows. A row that names none is alone in its own."""
    return [row.get(GROUP, -place) for place, row in enumerate(rows, 1)]


def read_source(source: Source, label: str, roles: Roles) -> tuple[CaptionFile, Any]:
    """The file, and its parsed contents if it is JSON. A folder of `caption --distributed` has none."""
    optional = [name for names in roles.values() for name in names]
    if not isinstance(source, str | os.PathLike):
        return CaptionFile(Folder(Path()), label, columns=roles, optional=optional), as_read(source, label)
    files, name = locate(str(source).rstrip("/"))
    file = CaptionFile(files, name, columns=roles, optional=optional)
    if not files.exists(name):
        is_folder = files.files(name) or Path(source).is_dir()
        raise InputError(f"{file.address} {'is a folder' if is_folder else 'does not exist'}. {_EXPECTED}")
    return file, read_document(file) if is_json(file) else None


def rows_of(file: CaptionFile, document: Any, is_wanted: Callable[[str], bool]) -> list[Row]:
    return list(read_table(file) if document is None else document_rows(document, file, is_wanted))


@dataclass
class Predictions:
    file: CaptionFile
    document: Any
    rows: list[Row]
    columns: list[str]
    given: str | None
    """The field that the user has named, or that was chosen before the references were read."""

    @classmethod
    def read(cls, source: Source, roles: Roles) -> "Predictions":
        if (tiles := _tiles_in_folder(source)) is not None:
            return cls(tiles[0], None, tiles[1], names_in(tiles[1]), None)
        file, document = read_source(source, "the prediction list", roles)
        _check_is_not_a_dataset(document, file.address)
        asked = roles.get("prediction", [])
        rows = rows_of(file, document, lambda key: bool(named(asked, key)) if asked else is_prediction(key))
        if (turns := conversation_in(columns := names_in(rows))) and not prediction_columns(columns, rows)[0]:
            rows = with_turns(rows, turns, file)
        for place in (place for place, cells in rows if not isinstance(cells, dict)):
            file.problems.add(place, 'this is not a record. Write {"image_id": 7, "caption": "a road"}.')
        file.problems.raise_if_any(file.address)
        if not rows:
            raise InputError(f"{file.address} holds no predictions. {_EXPECTED}")
        if "doc" in columns:
            rows = [(place, _names_in_doc(cells.get("doc"), roles) | cells) for place, cells in rows]
        columns = names_in(rows)
        return cls(file, document, rows, columns, next((n for each in asked for n in named(columns, each)), None))

    @property
    def where(self) -> str:
        return self.file.address

    @property
    def naming(self) -> list[str]:
        """The columns that name the images: an id, a file, or both. With none, the rows are aligned by position."""
        given = [name for role in ("image", "id") for name in self.file.columns.get(role, ())]
        kinds: list[Iterable[str]] = [given] if any(self.has(name) for name in given) else [IDS, FILES]
        found = [self._first(kind) for kind in kinds]
        is_a_file = is_image(str(self.rows[0][1].get("question_id")))  # LLaVA's scripts keep no other field
        is_a_map = {"scene", "left", "top"} <= set(self.columns)
        vague = self._first([*VAGUE_IDS, *["question_id"] * is_a_file, *["scene"] * is_a_map])
        return list(filter(None, found)) or list(filter(None, [vague]))

    def keep_captions(self) -> None:
        if has_prompts(self.columns):
            self.rows = without_other_tasks(self.rows, self.columns, self.file)

    def has(self, column: str) -> bool:
        return bool(named(self.columns, column))

    def lacks(self, column: str) -> str:
        """The message for a field that the user has named."""
        return f'{self.where}: no field is named "{column}". The fields are: {some(self.columns)}.'

    def field(self, is_truth: Callable[[str], bool] | None = None) -> str:
        """The column that holds the predictions. `is_truth` says whether a column repeats the references."""
        if self.given:
            return self.given
        truths = [plain_name(name) for name in self.file.columns.get("caption", ())] if is_truth is None else []
        explicit, plain = prediction_columns([n for n in self.columns if plain_name(n) not in truths], self.rows)
        if not (candidates := explicit or plain):
            raise InputError(
                f"{self.where}: no field holds the predictions. The fields are: {some(self.columns)}. "
                "Pass --column prediction=NAME. The references come after the predictions."
            )
        if len(every := [*explicit, *plain]) == 1:
            return every[0]
        if is_truth is None:  # the file's own references are among the candidates
            left = [name for name in candidates if not is_answer(name)] or candidates
        else:
            is_possible = {name: not (is_truth(name) or self._is_a_prompt(name)) for name in every}
            left = [name for name in candidates if is_possible[name]]
            candidates = candidates if left else [*candidates, *(name for name in plain if is_possible[name])]
        if len(left := left or candidates) > 1:
            raise InputError(
                f"{self.where}: the fields {some(left)} could each hold the predictions. "
                "Choose one: --column prediction=NAME."
            )
        others = [name for name in every if name != left[0]]
        self.file.note(f'the predictions are read from "{left[0]}", and not from {some(others)}.')
        return left[0]

    def by_image(self, dataset: Dataset, words: Callable[[str], Words]) -> dict[int | str, tuple[str, Any]]:
        """Each caption and its `GROUP`, under its image's id in the dataset. One error lists the ids that are wrong."""
        index, given = ImageIndex(dataset.images), defaultdict(list)
        names = self._names(index, dataset)
        matches = [index.find(str(name)) for name in names]
        if self.naming:
            index.check_ids_are_not_stems(names, self.where, dataset.address)
        captions = self._captions(self.field(lambda column: self._repeats(column, matches, words)))
        unknown, ambiguous, uncaptioned = list[int | str](), list[int | str](), list[int | str]()
        if without_chip := captions.count(None):
            self.file.note(f"found no prediction in {count(without_chip, 'row')} whose shape had no chip in any scene.")
        for name, found, caption, (_, cells) in zip(names, matches, captions, self.rows, strict=False):
            if caption is None:
                continue
            if len(found) != 1:
                (ambiguous if found else unknown).append(name)
            elif not found[0].captions:
                uncaptioned.append(name)
            else:
                given[found[0].id].append((name, caption, cells.get(GROUP)))
        repeated: list[int | str] = [
            " = ".join(dict.fromkeys(str(name) for name, *_ in rows))
            for rows in given.values()
            if len({caption for _, caption, _ in rows}) > 1
        ]
        first = dataset.images[0]
        example = " or ".join(dict.fromkeys(filter(None, [str(first.id), PurePosixPath(first.file).name])))
        faults = [
            (unknown, "unknown id", f"that {dataset.address} lacks", f"An id there looks like {example}."),
            (ambiguous, "ambiguous id", "that could name several images", "Write the exact id or the full file name."),
            (uncaptioned, "image", "with no reference", "Add references, or remove these predictions."),
            (repeated, "image", "with duplicate predictions", "Keep one for each image, and pass the references last."),
        ]
        lines = (f"{count(len(ids), noun)} {what}: {some(ids)}. {advice}" for ids, noun, what, advice in faults if ids)
        Problems(lines).raise_if_any(self.where)
        if copies := sum(map(len, given.values())) - len(given):
            self.file.note(f"counted each image once: {count(copies, 'row')} repeated its prediction.")
        return {identity: (rows[0][1], None if rows[0][2] == "" else rows[0][2]) for identity, rows in given.items()}

    def _first(self, wanted: Iterable[str]) -> str:
        return next((name for each in wanted for name in named(self.columns, each)), "")

    def _read(self, reader: Callable[[dict[str, Any]], Any]) -> list[Any]:
        found = [value for place, cells in self.rows for value in self.file.problems.read(place, reader, cells)]
        self.file.problems.raise_if_any(self.where)
        return found

    def _names(self, index: ImageIndex, dataset: Dataset) -> list[int | str]:
        """An id and a file name must agree. Many scripts count rows in `image_id`, which then names other images."""
        if not self.naming:
            return list(range(1, len(self.rows) + 1))
        names = [list(map(_unescaped, self._read(partial(image_named, column=column)))) for column in self.naming]
        if len(names) == 1:
            return names[0]
        ids, files = names
        by_id, by_file = [index.find(str(each)) for each in ids], [index.by_file_name(str(each)) for each in files]
        for at, (one, other) in enumerate(zip(by_id, by_file, strict=True)):
            if len(one) == len(other) == 1 and one[0] is not other[0]:
                raise InputError(
                    f'{self.where}, {self.rows[at][0]}: "{self.naming[0]}" and "{self.naming[1]}" name different '
                    f"images. In {dataset.address}, {files[at]} has the id {other[0].id}, and not {ids[at]}. "
                    f"Say which field is right, such as --column image={self.naming[1]}."
                )
        if sum(len(each) == 1 for each in by_file) <= sum(len(each) == 1 for each in by_id):
            return ids
        self.file.note(f'the images are found by "{self.naming[1]}", as the references lack some "{self.naming[0]}".')
        return files

    def _added_by_rsic(self, name: str) -> str:
        """`rsic caption --at` puts prefixes before its column's name until it is free."""
        return max((each for each in self.columns if re.fullmatch(f"(rsic_)*{name}", each)), key=len, default="")

    def _captions(self, column: str) -> list[str | None]:
        """None for a shape that `rsic caption --at` could not caption, which is not the model's fault."""
        read = reader_of(column, self.rows, self.file, holds_several=False)
        scene, reason = map(self._added_by_rsic, ("scene", "reason"))

        def caption(cells: dict[str, Any]) -> str | None:
            if scene and reason and cells.get(reason) and not (cells.get(scene) or cells.get(column)):
                return None
            if column not in cells:
                raise ValueError(f'no "{column}". Give each row a prediction, or "" for none.')
            if len(texts := read(cell) if (cell := cells[column]) is not None else [caption_text(cell)]) > 1:
                raise ValueError("this is a list of several captions. Write one string for each image.")
            return "".join(texts)

        return self._read(caption)

    def _repeats(self, column: str, matches: list[list[CaptionedImage]], words: Callable[[str], Words]) -> bool:
        """Whether nearly all of a column's cells are a reference of their own image."""
        same = 0
        for (_, cells), found in zip(self.rows, matches, strict=True):
            texts = next(iter(Problems().read("", texts_in, cells.get(column))), [])
            same += bool(texts and found) and words(texts[0]) in found[0].captions
        return same >= NEARLY_ALL * len(self.rows)

    def _is_a_prompt(self, column: str) -> bool:
        """A collapsed model repeats itself too, so a field with an explicit name is never taken for a prompt."""
        return bool(named(["text"], column)) and len({str(cells.get(column)) for _, cells in self.rows}) == 1


def _names_in_doc(doc: Any, roles: Roles) -> dict[str, Any]:
    """lmms-eval keeps the dataset's own record, and so the image's name, under `doc`."""
    wanted = (*FILES, *IDS, *map(plain_name, roles.get("image", ())))
    fields = doc.items() if isinstance(doc, dict) else ()
    return {key: value for key, value in fields if plain_name(key) in wanted and isinstance(value, str | int)}


def _unescaped(name: int | str) -> int | str:
    """`rsic caption` puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return name[1:] if isinstance(name, str) and name[:2] in ("'=", "'+", "'-", "'@") else name


def _check_is_not_a_dataset(document: Any, where: str) -> None:
    if not isinstance(document, dict):
        return
    entries = document.get("images")
    if isinstance(entries, list) and any(isinstance(entry, dict) and "sentences" in entry for entry in entries[:1]):
        if not any(map(is_prediction, entries[0])):
            raise InputError(f"{where} holds references, not predictions. {_EXPECTED}")
    elif entries is not None and {"format", "signature"} & document.keys():
        raise InputError(f"{where} holds a report, not predictions. {_EXPECTED}")


def _tiles_in_folder(source: Source) -> tuple[CaptionFile, list[Row]] | None:
    """The GeoParquet files that `rsic caption --distributed` wrote, as one table."""
    if not isinstance(source, str | os.PathLike) or ("://" not in str(source) and not Path(source).is_dir()):
        return None
    if not (folder := open_store(source)).exists("_rsic.json"):
        return None
    tables = (CaptionFile(folder, name) for name in folder.files("") if name.endswith(".parquet"))
    rows = [(f"{table.name}, {place}", cells) for table in tables for place, cells in read_table(table)]
    return (CaptionFile(folder, ""), rows) if rows else None
