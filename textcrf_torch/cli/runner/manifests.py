"""Manifests: text files and tables that list input paths."""

import csv
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from textcrf_torch.media.files import read_utf8_text
from textcrf_torch.media.tables import unescape_cell

MANIFEST_SUFFIXES = (".txt", ".csv", ".tsv")
_DELIMITERS = ",;\t|"
_SOURCE_COLUMN = "source"


def read_manifest(path: Path) -> list[str]:
    """Return the paths that a manifest lists, each joined to the manifest's directory.

    Raises:
        ValueError: the file is not UTF-8, or is a malformed table. The message names the line.
    """
    text = read_utf8_text(path)
    entries = text.split("\n") if path.suffix.lower() == ".txt" else _read_source_column(path, text)
    return [_resolve_entry(path, entry) for entry in map(str.strip, entries) if entry]


def _resolve_entry(manifest: Path, entry: str) -> str:
    """Return the path of `entry`. Quotes, backslashes and accents are normalized unless that exact name exists."""
    if "://" in entry:
        return entry
    unquoted = entry[1:-1] if entry[0] in "\"'" and entry[-1] == entry[0] and len(entry) > 2 else unescape_cell(entry)
    names = [entry, unquoted, *(normalize(form, unquoted).replace("\\", "/") for form in ("NFC", "NFD"))]
    candidates = [os.path.join(manifest.parent, name) for name in names]
    return next(filter(os.path.exists, candidates), candidates[1])


def _read_source_column(path: Path, text: str) -> Iterator[str]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = io.StringIO(text).readlines()
    header_index, delimiter, header = _find_header(path, lines)
    column_index = header.index(_SOURCE_COLUMN)
    body = [line.rstrip(" \n") + "\n" for line in lines[header_index + 1 :]]
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (first_index := reader.line_num) < len(body):
        location = f"{path}, line {header_index + first_index + 2}"
        try:
            cells = next(reader)
        except csv.Error as error:
            raise ValueError(f"{location}: a quote is unclosed or misplaced ({error})") from None
        if len(header) == 1 and len(cells) > 1:  # A single column has no delimiter, so the comma is part of the path.
            cells = [body[first_index]]
        entry = "".join(cells[column_index : column_index + 1]).strip()
        # Two stray quotes form a valid multi-line cell, which would hide the rows between them.
        for line in body[first_index + 1 : reader.line_num]:
            hidden_entry = "".join(line.split(delimiter)[column_index : column_index + 1]).strip(' "\n')
            if hidden_entry not in ("", entry) and os.path.isfile(_resolve_entry(path, hidden_entry)):
                raise ValueError(f"{location}: an unclosed quote extends over the row of {hidden_entry}")
        if entry:
            yield entry
        elif "".join(cells).strip():
            print(f"{location}: skipped a row whose {_SOURCE_COLUMN} cell is empty", file=sys.stderr)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the index, delimiter and lowercase cells of the first line that has a source cell."""
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS if _SOURCE_COLUMN in line.lower() else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if header.count(_SOURCE_COLUMN) > 1:
                raise ValueError(f"{path}, line {index + 1}: several columns are named {_SOURCE_COLUMN}; rename one")
            if _SOURCE_COLUMN in header:
                return index, delimiter, header
    raise ValueError(f"{path}, line 1: expected a header with a column named {_SOURCE_COLUMN}")
