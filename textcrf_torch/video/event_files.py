"""Events in files: reading JSON Lines, and writing every output format of `extract`."""

import base64
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from textcrf_torch.media.files import check_outputs, write_unless_empty
from textcrf_torch.media.limits import MediaError
from textcrf_torch.media.tables import Row, write_table
from textcrf_torch.ocr.scripts import UNSUPPORTED_SCRIPTS
from textcrf_torch.video.events import KINDS, Event
from textcrf_torch.video.subtitles import DEFAULT_KINDS, cues, describe_omissions, group_cues, write_subtitles
from textcrf_torch.video.thumbnails import add_thumbnails
from textcrf_torch.visualization.review import ReviewRow, write_review_page

TABLE_SUFFIXES = (".jsonl", ".csv")
EVENT_SUFFIXES = (".srt", ".vtt", ".html", *TABLE_SUFFIXES)

_MIN_SCRIPT_FRACTION = 0.1  # Of a video's events. A logo is sometimes taken for another script.
_CSV_COLUMNS = ("source", "start", "end", "quad", "text", "confidence", "kind", "error")

ResultWriter = Callable[[Path, Callable[[Path], object], bool], None]
"""`write_unless_empty(path, write, is_empty)`, or an equivalent."""


def read_events(path: str | Path, source: str | None = None) -> list[Event]:
    """Return one video's events from a JSON Lines file that `extract` or its review page wrote.

    Args:
        source: The video's `source` value. It is required if the file has the events of several videos.

    Raises:
        ValueError: A line is not an event, or `source` does not select one video.
    """
    rows = _read_rows(Path(path))
    sources = list(dict.fromkeys(row["source"] for row in rows))
    if (len(sources) > 1) if source is None else (source not in sources):
        raise ValueError(f"Expected source to be one of {sources} for {path}; got {source!r}.")
    return [decode_event(row) for row in rows if "error" not in row and source in (None, row["source"])]


def write_events(
    path: str | Path, events: Iterable[Event], kinds: Collection[str] = DEFAULT_KINDS, source: str = ""
) -> None:
    """Write one video's events in the format of the suffix of `path`, one of `EVENT_SUFFIXES`.

    Args:
        kinds: The kinds that `.srt` and `.vtt` hold, and that the review page (`.html`) downloads as SRT.
        source: The video's path, for the `source` column and the page's title.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        _write_rows(path, ({"source": source, **encode_event(event)} for event in events))
    elif suffix == ".html":
        write_review_page(path, _build_review_rows(list(events), source), source, KINDS, list(kinds))
    elif suffix in EVENT_SUFFIXES:
        write_subtitles(path, events, kinds)
    else:
        raise ValueError(f"Expected a path that ends in one of {EVENT_SUFFIXES}; got {path}.")


def convert_events(
    input_path: str | Path, output_path: str | Path, kinds: Collection[str] = DEFAULT_KINDS
) -> list[str]:
    """Convert a JSON Lines file of events to any of `EVENT_SUFFIXES`, and return messages about omitted events.

    The review page's images are cut from each `source` that still exists.

    Raises:
        ValueError: A line is not an event.
        FileExistsError: The result is empty, and would replace an existing file.
    """
    output_path = Path(output_path)
    rows_by_source: dict[str, list[Row]] = {}
    for row in _read_rows(Path(input_path)):
        rows_by_source.setdefault(row["source"], []).append(row)
    # The videos need not exist any more, so their common directory comes from their names alone.
    absolute_paths = {source: Path(os.path.abspath(source or "events")) for source in rows_by_source or [""]}
    root = os.path.commonpath([path.parent for path in absolute_paths.values()])
    paths = get_output_paths(output_path, {source: path.relative_to(root) for source, path in absolute_paths.items()})
    check_outputs([input_path, *filter(None, rows_by_source)], paths.values())
    rows = [row for source_rows in rows_by_source.values() for row in source_rows]
    write_output(output_path, rows, paths, kinds, write_unless_empty)
    return list(describe_omitted_rows(rows, [output_path], kinds))


def get_output_paths(output: Path, relative_paths: Mapping[str, str | Path]) -> dict[str, Path]:
    """Return each source's file. For several sources, `subs.srt` means `subs/<relative path>.srt`; a table is one."""
    if len(relative_paths) == 1 or output.suffix.lower() in TABLE_SUFFIXES:
        return dict.fromkeys(relative_paths, output)
    return {source: Path(f"{output.with_suffix('') / name}{output.suffix}") for source, name in relative_paths.items()}


def write_output(
    output: Path, rows: Iterable[Row], paths: Mapping[str, Path], kinds: Collection[str], write_result: ResultWriter
) -> None:
    """Write re-iterable `rows`, which are grouped by source, to one output of `extract` or `convert`.

    Args:
        paths: The result of `get_output_paths`.
    """
    if output.suffix.lower() in TABLE_SUFFIXES:
        write_result(output, partial(_write_rows, rows=rows), all("error" in row for row in rows))
        return
    remaining = dict(paths)
    for source, events, has_failed in _iter_videos(rows):
        path = remaining.pop(source)
        if output.suffix.lower() == ".html" and not all(event.thumbnail for event in events) and os.path.isfile(source):
            with suppress(MediaError):  # The page is usable without images.
                events = add_thumbnails(events, source)
        if events:  # An empty file would claim that a video which failed has no subtitles.
            is_empty = has_failed or (output.suffix.lower() != ".html" and not cues(events, kinds))
            write_result(path, partial(write_events, events=events, kinds=kinds, source=source), is_empty)
    for source, path in remaining.items():
        write_result(path, partial(write_events, events=[], kinds=kinds, source=source), True)


def describe_omitted_rows(rows: Iterable[Row], outputs: Iterable[Path], kinds: Collection[str]) -> Iterator[str]:
    """Yield messages about each video's events that the subtitle files among `outputs` omit, and that were not read."""
    has_subtitles = any(output.suffix.lower() in (".srt", ".vtt") for output in outputs)
    for source, events, _ in _iter_videos(rows):
        prefix = f"{source}: " if source else ""
        if has_subtitles and (omissions := describe_omissions(events, kinds)):
            yield f"{prefix}events omitted from the subtitles: {omissions}; see --kinds, or review with -o FILE.html"
        scripts = Counter(event.script for event in events if event.script and event.kind != "scene")
        for script, count in scripts.most_common(1):
            if count > _MIN_SCRIPT_FRACTION * sum(event.kind != "scene" for event in events):
                language = UNSUPPORTED_SCRIPTS[script].tesseract_language
                yield f"{prefix}events in {script} script that were not read: {count}; use --lang {language}"


def encode_event(event: Event) -> Row:
    """Return an event as JSON values. Optional fields that have their default values are omitted."""
    row = event._replace(start=round(event.start, 6), end=round(event.end, 6))._asdict()
    row = {name: value for name, value in row.items() if (name, value) not in Event._field_defaults.items()}
    if event.thumbnail:
        row["thumbnail"] = base64.b64encode(event.thumbnail).decode()
    return row


def decode_event(row: Row) -> Event:
    """Invert `encode_event`, ignoring other keys."""
    fields = {name: row[name] for name in Event._fields if name in row}
    return Event(**{**fields, "thumbnail": base64.b64decode(row.get("thumbnail", ""))})


def _iter_videos(rows: Iterable[Row]) -> Iterator[tuple[str, list[Event], bool]]:
    """Yield each source with its events, and whether it has an error row."""
    for source, group in groupby(rows, lambda row: row["source"]):
        source_rows = list(group)
        events = [decode_event(row) for row in source_rows if "error" not in row]
        yield source, events, len(events) < len(source_rows)


def _write_rows(path: Path, rows: Iterable[Row]) -> None:
    write_table(path, ({name: row[name] for name in row if name != "thumbnail"} for row in rows), _CSV_COLUMNS)


def _build_review_rows(events: Sequence[Event], source: str) -> list[ReviewRow]:
    """The page can change an event's kind, so its cues are grouped regardless of kind."""
    rows = {}
    for cue_index, cue in enumerate(group_cues([event._replace(kind="subtitle") for event in events])):
        for row_index, indices in enumerate(cue):
            for column_index, index in enumerate(indices):
                record = {"source": source, **encode_event(events[index]._replace(thumbnail=b""))}
                rows[index] = ReviewRow(record, events[index].thumbnail, (cue_index, row_index, column_index))
    return [rows[index] for index in range(len(events))]


def _read_rows(path: Path) -> list[Row]:
    rows = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                rows += [_validate_row(json.loads(line))] if line.strip() else []
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None
    return rows


def _validate_row(row: Any) -> Row:
    """Return a parsed JSON line with its `source`, or raise `ValueError` naming the first invalid field."""

    def is_number(value: object) -> bool:
        return isinstance(value, int | float) and math.isfinite(value)

    if not isinstance(row, dict):
        raise ValueError(f"expected a JSON object; got {row!r}")
    row = {"source": "", **row}
    values = {**Event._field_defaults, **row}
    start, end = values.get("start", math.nan), values.get("end", math.nan)
    quad = np.array(values.get("quad"), object)
    checks = {"source": ("a string", isinstance(row["source"], str))}
    if "error" not in row:
        checks |= {
            "start": ("seconds >= 0", is_number(start) and start >= 0),
            "end": ("seconds after start", is_number(start) and is_number(end) and end > start),
            "quad": ("four [x, y] points", quad.shape == (4, 2) and all(map(is_number, quad.flat))),
            "text": ("a string", isinstance(values.get("text"), str)),
            "confidence": ("a number", is_number(values.get("confidence"))),
            "kind": (f"one of {', '.join(KINDS)}", values.get("kind") in KINDS),
            "legible": ("true or false", isinstance(values["legible"], bool)),
            "script": ("an unsupported script's name", values["script"] in (None, *UNSUPPORTED_SCRIPTS)),
            "clock_offset": ("seconds", is_number(values["clock_offset"])),
        }
    for name, (expected, is_valid) in checks.items():
        if not is_valid:
            raise ValueError(f"expected {name} to be {expected}; got {row.get(name)!r}")
    row.pop("thumbnail", None)
    return row
