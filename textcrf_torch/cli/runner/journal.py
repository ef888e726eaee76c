"""The record of finished sources, from which an interrupted job resumes.

Each process appends to its own file: a source's rows as JSON objects, then one `[key, error, output_digest]` line that
commits them. Rows with no commit after them, and a truncated last line, are ignored.
"""

import json
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from textcrf_torch.media.tables import Row

_MAX_BUFFER_BYTES = 2**20  # For each unfinished source; more rows spill to disk.
_COMMIT_FIELD_COUNT = 3


class JournalEntry(NamedTuple):
    """One committed source."""

    path: Path
    offset: int
    row_count: int
    error: str | None
    output_digest: str  # Of the source's own output files, when it was committed.

    def read_rows(self) -> Iterator[Row]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for _ in range(self.row_count):
                yield json.loads(file.readline())


class Journal:
    """An append-only log in `directory`. Rows of different keys may be added in any interleaving."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        # File names sort by creation order, so that a later run's entry replaces an earlier one.
        sequence_number = len(self._list_files())
        self._file = (directory / f"{sequence_number:08}-{uuid.uuid4().hex}.journal").open("xb")
        self._buffers: dict[str, SpooledTemporaryFile[bytes]] = defaultdict(
            lambda: SpooledTemporaryFile(_MAX_BUFFER_BYTES, dir=str(directory))  # noqa: SIM115  (closed on commit)
        )

    def add_row(self, key: str, row: Row) -> None:
        self._buffers[key].write(json.dumps(row).encode() + b"\n")

    def commit_rows(self, key: str, error: str | None = None, output_digest: str = "") -> None:
        if key in self._buffers:
            with self._buffers.pop(key) as buffer:
                buffer.seek(0)
                shutil.copyfileobj(buffer, self._file)
        self._file.write(json.dumps([key, error, output_digest]).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        for file in (self._file, *self._buffers.values()):
            file.close()

    def read_entries(self) -> dict[str, JournalEntry]:
        """Return the latest entry of each key, from every past and present process."""
        entries: dict[str, JournalEntry] = {}
        for path in self._list_files():
            with path.open("rb") as file:
                offset = row_count = 0
                for line in file:
                    if line.startswith(b"[") and line.endswith(b"]\n"):
                        if len(fields := json.loads(line)) == _COMMIT_FIELD_COUNT:  # Other versions differ.
                            entries[fields[0]] = JournalEntry(path, offset, row_count, *fields[1:])
                        offset, row_count = file.tell(), 0
                    else:
                        row_count += 1
        return entries

    def remove_files(self) -> None:
        shutil.rmtree(self._directory)

    def _list_files(self) -> list[Path]:
        return sorted(self._directory.glob("*.journal"))
