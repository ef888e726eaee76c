"""Grouping a video's lines into series: those that use the same band of the frame at the same size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from textcrf_torch.video.boxes import compute_height, is_row_neighbor
from textcrf_torch.video.segments import Segment

_MAX_HEIGHT_RATIO = 1.5  # A line without ascenders or descenders is this much lower than one with both.
_MAX_COLOR_DISTANCE = 70  # In any RGB channel.
_MIN_REPEAT_FRACTION = 0.6  # Of the shorter text.
_RECENT_TEXT_COUNT = 4
_ROW_BUCKET_HEIGHT = 16  # Pixels.


@dataclass(eq=False)
class Series:
    """Lines in one band and of one size, in order of start."""

    lines: list[Segment]

    @cached_property
    def representative(self) -> Segment:
        """The line of median height."""
        return sorted(self.lines, key=lambda line: compute_height(line.quad))[len(self.lines) // 2]

    @cached_property
    def texts(self) -> list[list[Segment]]:
        """The lines, grouped by text. Digits and misreadings are ignored, and each unread line is a text."""
        groups: dict[object, list[Segment]] = {}
        recent: list[str] = []
        for line in self.lines:
            letters = "".join(filter(str.isalpha, line.reading.text)).casefold()
            similar = (key for key in recent if _is_repeat(letters, key))
            key = letters if letters in groups else next(similar, letters)
            groups.setdefault(key if line.reading.text else line, []).append(line)
            recent = [key, *(other for other in recent if other != key)][:_RECENT_TEXT_COUNT]
        return list(groups.values())


def group_series(lines: Sequence[Segment]) -> list[Series]:
    """Assign each of `lines`, in order of start, to the largest series that it can continue."""
    all_series: list[Series] = []
    by_row: dict[int, list[Series]] = defaultdict(list)
    for line in lines:
        top, bottom = (int(y // _ROW_BUCKET_HEIGHT) for y in line.box[1::2])
        candidates = [series for series in by_row[(top + bottom) // 2] if _can_continue(series, line)]
        if candidates:
            max(candidates, key=lambda series: len(series.lines)).lines.append(line)
            continue
        all_series.append(Series([line]))
        for row in range(top - 1, bottom + 2):
            by_row[row].append(all_series[-1])
    return all_series


def is_same_style(first: Segment, second: Segment) -> bool:
    """Whether two lines have about the same height and color."""
    color_distance = max(abs(a - b) for a, b in zip(first.style.color, second.style.color, strict=True))
    return _is_same_height(first, second) and color_distance <= _MAX_COLOR_DISTANCE


def _is_same_height(first: Segment, second: Segment) -> bool:
    low, high = sorted(compute_height(line.quad) for line in (first, second))
    return high <= _MAX_HEIGHT_RATIO * low


def _is_repeat(first: str, second: str) -> bool:
    """Whether two texts may be readings of one logo, each of which has parts missing or misread."""
    if min(len(first), len(second)) < 3:
        return False
    blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size > 1) >= _MIN_REPEAT_FRACTION * min(len(first), len(second))


def _can_continue(series: Series, line: Segment) -> bool:
    """Whether `line` has the height, row and alignment of the first line of `series`, or of its last.

    Color is not compared: it may change with the speaker, and is mismeasured on a background as bright as the text.
    """
    return any(
        _is_same_height(line, other) and is_row_neighbor(line.box, other.box) and is_aligned(line, other)
        for other in (series.lines[0], series.lines[-1])
    )


def is_aligned(first: Segment, second: Segment) -> bool:
    """Whether the left edges, the centers or the right edges of two lines agree to within one and a half heights."""
    left, right = first.box[0] - second.box[0], first.box[2] - second.box[2]
    return min(abs(left), abs(right), abs(left + right) / 2) < 1.5 * (first.box[3] - first.box[1])
