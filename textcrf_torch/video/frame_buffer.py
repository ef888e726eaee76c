"""The recent frames in which the tracker searches for the first and last frame of each line."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.sampling import SampledFrame, count_frame_bytes
from textcrf_torch.video.tracker_config import TrackerConfig


class FrameBuffer:
    """A queue of consecutive frames, bounded by `config.lookback_seconds` and `config.max_buffer_bytes`."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._items: deque[SampledFrame] = deque()
        self._byte_count = 0

    @property
    def last_frame(self) -> Frame:
        return self._items[-1].frame

    def add_frame(self, item: SampledFrame) -> None:
        self._items.append(item)
        self._byte_count += count_frame_bytes(item.frame)

    def get_frames(self, first_number: float = -math.inf, last_number: float = math.inf) -> list[Frame]:
        """Return the buffered frames from `first_number` to `last_number` inclusive."""
        return [item.frame for item in self._items if first_number <= item.frame.number <= last_number]

    def release_frames(self, current: Frame | None) -> Iterator[SampledFrame]:
        """Remove and yield the frames that are too old or over budget, or all of them if `current` is None.

        `current`, the last sample that was tracked, and the frames after it always stay.
        """
        while self._items and (current is None or self._is_expired(self._items[0].frame, current)):
            self._byte_count -= count_frame_bytes(self._items[0].frame)
            yield self._items.popleft()

    def _is_expired(self, frame: Frame, current: Frame) -> bool:
        is_old = frame.end < current.time - self._config.lookback_seconds
        # The frames up to the next sample take up to a third of the budget.
        is_over_budget = self._byte_count > self._config.max_buffer_bytes * 2 / 3
        return is_old or (is_over_budget and frame.number < current.number)


def find_last_visible_frame(
    frames: Sequence[Frame], is_visible: Callable[[Frame], bool], max_gap_seconds: float
) -> Frame:
    """Return the last frame of the run that starts at `frames[0]`, ignoring gaps of up to `max_gap_seconds`.

    `frames` may be in reverse order. A gap of a single frame may last three times as long.
    """
    last_visible = frames[0]
    gap_durations: list[float] = []
    for frame in frames[1:]:
        if is_visible(frame):
            last_visible = frame
            gap_durations.clear()
            continue
        gap_durations.append(frame.end - frame.time)
        if sum(gap_durations) > (max_gap_seconds + 1e-6 if len(gap_durations) > 1 else 3 * max_gap_seconds):
            break
    return last_visible
