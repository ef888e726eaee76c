"""Result rows as JSON Lines or CSV."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from textcrf_torch.media.files import write_atomically

Row = dict[str, Any]

_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


@contextmanager
def open_text_output(path: Path) -> Iterator[TextIO]:
    """Open `path` for an atomic write of UTF-8 text, with no newline translation."""
    # A file name need not be valid Unicode; its backslash escape is valid JSON.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def write_table(path: Path, rows: Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Write `rows` as JSON Lines, or as CSV with `columns` if the suffix of `path` is `.csv`."""
    with open_text_output(path) as file:
        if path.suffix.lower() == ".csv":
            writer = csv.writer(file)
            writer.writerow(columns)
            writer.writerows([_escape_cell(row.get(column)) for column in columns] for row in rows)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `write_table` puts before a CSV cell that starts like a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _escape_cell(value: object) -> object:
    """Prefix an apostrophe where a spreadsheet would evaluate the text as a formula."""
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_PREFIXES)
