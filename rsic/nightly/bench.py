"""The file of `make bench`, which a night keeps and draws."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rsic.data.json_file import locate, read_text
from rsic.errors import InputError
from rsic.store import Json

FORMAT = 1
MOST_BYTES = 64 * 1024


class _Row(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    work: str
    ratio: float | None = Field(gt=0)
    share: float | None = Field(gt=0)


class _Bench(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = Field(ge=1, le=FORMAT)
    rows: list[_Row] = Field(min_length=1)


def read_bench(file: str | os.PathLike[str]) -> Json:
    advice, path = "Give the file that `make bench` writes.", Path(file)
    if path.is_dir():
        raise InputError(f"{file} is a folder. {advice}")
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is larger than {MOST_BYTES // 1024} KiB. {advice}")
    try:
        return _Bench.model_validate_json(read_text(*locate(str(file)), advice)).model_dump(mode="json")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = f'it has no "{place}"' if first["type"] == "missing" else f"{place}: {first['msg']}".lstrip(": ")
        raise InputError(f"{file} is no benchmark's file ({cause}). {advice}") from None
