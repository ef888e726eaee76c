"""From tracks to segments, each with the images that its text is read from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.boxes import compute_height, compute_length, is_horizontal
from textcrf_torch.video.crops import CropAccumulator, LineImages
from textcrf_torch.video.segments import Position, Segment
from textcrf_torch.video.tickers import MAX_VERTICAL_DRIFT, TickerSection, TickerStitcher
from textcrf_torch.video.track import Observation, Track
from textcrf_torch.video.tracking import TrackedFrame

_MIN_TICKER_ASPECT_RATIO = 5
_MIN_SINGLE_DETECTION_SECONDS = 1.0  # One detection confirms only a frame that is displayed for this long.


class Recording(NamedTuple):
    """A segment without readings, and its images."""

    segment: Segment
    images: LineImages


def record_tracks(tracked_frames: Iterable[TrackedFrame]) -> Iterator[Recording]:
    """Yield a recording when a track ends, and one for each section of a long ticker.

    If `tracked_frames` raises `ValueError`, the open tracks are yielded first.
    """
    recorders: dict[Track, TrackRecorder] = {}
    failure = None
    try:
        for (frame, sampled, _), tracks in tracked_frames:
            visible = set(tracks)
            for track in [track for track in recorders if track not in visible]:
                yield from recorders.pop(track).finish_recording()
            for track in tracks if sampled else ():
                if track not in recorders:
                    recorders[track] = TrackRecorder(track)
                yield from recorders[track].add_sample(frame)
    except ValueError as error:
        failure = error
    for recorder in recorders.values():
        yield from recorder.finish_recording()
    if failure:
        raise failure


class TrackRecorder:
    """Collects the pixels and positions of one track, as its frames leave the tracker."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._accumulator = CropAccumulator()
        self._displacements: list[tuple[float, np.ndarray]] = []
        self._stitcher: TickerStitcher | None = None
        self._has_sections = False

    def add_sample(self, frame: Frame) -> Iterator[Recording]:
        """Record a sampled frame, and yield any section of a ticker that it completes."""
        observation = next((item for item in self._track.observations if item.number == frame.number), None)
        if observation is None:
            return
        has_moved = not self._displacements or (observation.displacement != self._displacements[-1][1]).any()
        if has_moved and not self._has_sections:
            self._displacements.append((frame.time, observation.displacement))
        self._accumulator.add_sample(frame, observation)
        if self._stitcher and self._stitcher.is_in_row(observation):
            self._stitcher.add_sample(frame, observation)
            for section in self._stitcher.split_sections():
                self._has_sections = True
                yield self._record_section(section)
        if not (self._stitcher and self._stitcher.is_scrolling):
            self._update_stitcher(frame, observation)

    def finish_recording(self) -> Iterator[Recording]:
        """Yield the recording of the ended track, unless it is a fragment of another."""
        track = self._track
        observation = self._accumulator.get_observation()
        if observation is None or (track.is_absorbed and not self._has_sections) or track.end <= track.start:
            return
        is_long = compute_length(observation.quad) > _MIN_TICKER_ASPECT_RATIO * compute_height(observation.quad)
        if self._stitcher and (self._has_sections or (self._stitcher.is_scrolling and is_long)):
            section = self._stitcher.get_section()
            start = section.start if self._has_sections else track.start
            yield self._record_section(section._replace(start=start, end=track.end))
            return
        images = self._accumulator.get_images()
        if not images.images[0].size:
            return
        quad = observation.quad - observation.displacement
        is_repeated = track.detection_count > 1 or track.end - track.start > _MIN_SINGLE_DETECTION_SECONDS
        segment = Segment(
            track.start,
            track.end,
            [Position(time, quad + displacement) for time, displacement in self._displacements],
            style=self._accumulator.estimate_style(),
            move_fraction=track.move_count / track.sample_count,
            is_confirmed=track.is_confirmed and is_repeated,
            replacement_loss=track.replacement_loss,
        )
        yield Recording(segment, images)

    def _update_stitcher(self, frame: Frame, observation: Observation) -> None:
        """Start stitching if the line will move horizontally. The track is a lookback later than `frame`."""
        step_x, step_y = self._track.displacement - observation.displacement
        is_drifting = abs(step_y) > MAX_VERTICAL_DRIFT * compute_height(observation.quad)
        if not step_x or is_drifting or not is_horizontal(observation.quad):
            self._stitcher = None
        elif not self._stitcher or not self._stitcher.is_in_row(observation):
            self._stitcher = TickerStitcher(frame, observation, int(np.sign(step_x)))

    def _record_section(self, section: TickerSection) -> Recording:
        observation = self._accumulator.get_observation()
        assert observation
        positions = [Position(section.start, observation.quad)]
        style = self._accumulator.estimate_style()
        return Recording(Segment(section.start, section.end, positions, style=style, is_ticker=True), section.images)
