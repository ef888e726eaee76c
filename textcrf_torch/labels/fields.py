"""Typed access to the fields of JSON label records."""

import json
import math
from collections.abc import Mapping
from typing import Any

Record = Mapping[str, Any]

_FLAGS = {"0": False, "false": False, "1": True, "1.0": True, "true": True}


def parse_json_row(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:  # Its message would say "line 1" for every row.
        raise ValueError(f"bad JSON at character {error.colno}: {error.msg}") from error


def get_text(record: Record, *keys: str) -> str:
    """Return the first of the `keys` that has a value, as a string."""
    return next((str(record[key]) for key in keys if record.get(key) not in (None, "")), "")


def get_flag(record: Record, *keys: str) -> bool:
    """Return whether any of the optional boolean fields `keys` is set."""
    flags = {key: str(record.get(key) or 0).strip().lower() for key in keys}
    for key, flag in flags.items():
        if flag not in _FLAGS:
            raise ValueError(f"{key} must be true or false, got {record[key]!r}")
    return any(_FLAGS[flag] for flag in flags.values())


def get_size(record: Record, width_key: str = "width", height_key: str = "height") -> tuple[float, float] | None:
    width, height = record.get(width_key), record.get(height_key)
    if not (width and height):
        return None
    if not (0 < float(width) < math.inf and 0 < float(height) < math.inf):
        raise ValueError(f"expected a positive, finite image size, got {width_key}={width}, {height_key}={height}")
    return float(width), float(height)
