"""The file of `make bench`, which a night keeps and draws."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rsic.data.json_file import locate, read_json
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
    advice = "Give the file that `make bench` writes."
    if Path(file).is_file() and Path(file).stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is larger than {MOST_BYTES // 1024} KiB. {advice}")
    try:
        return _Bench.model_validate(read_json(*locate(str(file)), advice)).model_dump(mode="json")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(
            f"{file}, {place}: {first['msg']}. {advice}" if place else f"{file} is no JSON object. {advice}"
        ) from None
