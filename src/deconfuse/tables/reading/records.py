"""JSON Lines, or one JSON list of objects."""

import json
import re

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import Columns

JSON_OBJECT = re.compile(r'(?:(?:#|//|```).*\n)*\s*(?:\[\s*)?\{\s*"')


def read_records(text: str) -> Columns:
    """Objects one after another, or in one list. Numbers stay as typed."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    between = re.compile(r"[\s,\[\]]*")
    records, position = [], 0
    try:
        while (position := between.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            record, end = decoder.raw_decode(text, position)
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, position)
            records.append(record)
            position = end
    except json.JSONDecodeError as error:
        raise InputError(f"It is not valid JSON Lines ({error}). Correct that line.") from None
    names = dict.fromkeys(name for record in records for name in record)
    return {name: np.array([_json_text(record.get(name)) for record in records], object) for name in names}


def _json_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
