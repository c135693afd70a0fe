"""Reading and writing the JSON records of a run folder, each of which states its format."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import BaseModel

from ..errors import InputError, describe
from ..files import write_atomically

Record = TypeVar("Record", bound=BaseModel)


class DamagedRecordError(InputError):
    """A stored file is not what was written."""


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, record.model_dump_json(indent=1).encode(), durable=True)


def read_record(path: Path | str, model: type[Record]) -> Record:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            data = orjson.loads(file.read())
        if not isinstance(data, dict) or "format" not in data:
            raise ValueError("it has no format version")
        if data["format"] > model.model_fields["format"].default:
            raise InputError(f"{path} has format {data['format']}; upgrade agentcanvas-flows.")
        return model.model_validate(data)
    except (ValueError, TypeError) as error:
        cause = describe(error).splitlines()[0]
        raise DamagedRecordError(f"{path} cannot be read: {cause}") from None
