"""SubRip and WebVTT files from events."""

import html
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.files import write_atomically
from textcrf_torch.video.boxes import Box, compute_bounds, compute_gaps, is_row_neighbor
from textcrf_torch.video.events import KINDS, SYNC_TOLERANCE, Event

DEFAULT_KINDS = ("subtitle",)

# SubRip has no escapes, so the characters that players parse as markup become their full-width forms.
_SUBRIP_TRANSLATION = str.maketrans("<>{}\\", "＜＞｛｝＼")


class Cue(NamedTuple):
    """Rows of text from `start` until `end`, in seconds on the container's clock."""

    start: float
    end: float
    lines: list[str]


def cues(events: Iterable[Event], kinds: Collection[str] = DEFAULT_KINDS) -> list[Cue]:
    """Return the legible events of `kinds` as cues. Adjacent lines that are displayed together are one cue."""
    if unknown := set(kinds) - set(KINDS):
        raise ValueError(f"Expected kinds from {KINDS}; got {sorted(unknown)}.")
    selected = [event for event in events if event.kind in kinds and _has_text(event)]
    result = []
    for rows in group_cues(selected):
        members = [selected[index] for row in rows for index in row]
        start = min(event.start + event.clock_offset for event in members)
        end = max(event.end + event.clock_offset for event in members)
        result.append(
            Cue(start, end, [" ".join(word for i in row for word in selected[i].text.split()) for row in rows])
        )
    return result


def group_cues(events: Sequence[Event]) -> list[list[list[int]]]:
    """Return the indices of `events` by cue in order of start, then by row from the top, then in reading order."""
    boxes = [compute_bounds(np.array(event.quad)) for event in events]
    groups: list[list[int]] = []
    for index in sorted(range(len(events)), key=lambda index: (events[index].start, boxes[index][1])):
        group = [index]
        for position in reversed(range(len(groups))):
            if events[groups[position][-1]].start < events[index].start - SYNC_TOLERANCE:
                break
            if any(_is_same_cue(events[index], boxes[index], events[i], boxes[i]) for i in groups[position]):
                group = groups.pop(position) + group
        groups.append(group)
    groups.sort(key=lambda group: min(events[index].start for index in group))
    return [_group_rows(group, events, boxes) for group in groups]


def describe_omissions(events: Iterable[Event], kinds: Collection[str] = DEFAULT_KINDS) -> str:
    """Return how many events `cues` omits, such as `"2 graphic, 1 illegible subtitle"`, or `""` if none."""
    counts = Counter(
        f"illegible {event.kind}" if event.kind in kinds else event.kind
        for event in events
        if event.kind not in kinds or not _has_text(event)
    )
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def write_subtitles(path: str | Path, events: Iterable[Event], kinds: Collection[str] = DEFAULT_KINDS) -> None:
    """Write `cues(events, kinds)` as WebVTT if `path` ends in `.vtt`, and otherwise as SubRip."""
    is_webvtt = Path(path).suffix.lower() == ".vtt"
    blocks = ["WEBVTT\n\n"] if is_webvtt else []
    for number, cue in enumerate(cues(events, kinds), 1):
        times = " --> ".join(_format_timestamp(time, "." if is_webvtt else ",") for time in (cue.start, cue.end))
        lines = [html.escape(line, quote=False) if is_webvtt else _escape_subrip(line) for line in cue.lines]
        blocks.append("\n".join([str(number), times, *lines, "\n"]))
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text("".join(blocks), encoding="utf-8")


def _has_text(event: Event) -> bool:
    return event.legible and bool(event.text.strip())


def _is_same_cue(first: Event, first_box: Box, second: Event, second_box: Box) -> bool:
    is_simultaneous = min(first.end, second.end) > max(first.start, second.start)
    is_synchronized = max(abs(first.start - second.start), abs(first.end - second.end)) <= SYNC_TOLERANCE
    height = max(first_box[3] - first_box[1], second_box[3] - second_box[1])
    gap_x, gap_y = compute_gaps(first_box, second_box)
    return (
        first.kind == second.kind and is_simultaneous and is_synchronized and gap_x < 3 * height and gap_y < 2 * height
    )


def _group_rows(indices: Sequence[int], events: Sequence[Event], boxes: Sequence[Box]) -> list[list[int]]:
    rows: list[list[int]] = []
    for index in sorted(indices, key=lambda index: boxes[index][1]):
        if rows and is_row_neighbor(boxes[rows[-1][0]], boxes[index], math.inf):
            rows[-1].append(index)
        else:
            rows.append([index])
    for row in rows:
        row.sort(key=boxes.__getitem__, reverse=_is_right_to_left("".join(events[index].text for index in row)))
    return rows


def _is_right_to_left(text: str) -> bool:
    directions = Counter(map(unicodedata.bidirectional, text))
    return directions["R"] + directions["AL"] > directions["L"]


def _escape_subrip(line: str) -> str:
    return re.sub(r"&(?=#?\w+;)", "＆", line.translate(_SUBRIP_TRANSLATION))


def _format_timestamp(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(max(round(seconds * 1000), 0), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"
