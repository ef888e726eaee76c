"""Linking the detections of sampled frames into tracks whose first and last frames are exact.

At each sample a track is compared in both directions: its template with the new frame, which shows lost strokes, and
the new detection's template with the track's keyframe, which shows gained strokes. A track whose pixels are still
present continues even where the detector missed it. Its ends are found in the frames between samples.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.association import Detection, SampleDetections
from textcrf_torch.video.boxes import (
    compute_bounds,
    compute_height,
    compute_length,
    compute_overlap,
    get_window,
    is_horizontal,
    is_row_neighbor,
    is_same_line,
)
from textcrf_torch.video.frame_buffer import FrameBuffer, find_last_visible_frame
from textcrf_torch.video.motion import Motion, estimate_motion, estimate_page_step
from textcrf_torch.video.sampling import SampledFrame
from textcrf_torch.video.template import EdgeTemplate, TemplateMatch
from textcrf_torch.video.track import Keyframe, Track
from textcrf_torch.video.tracker_config import DEFAULT_CONFIG, TrackerConfig

TrackedFrame = tuple[SampledFrame, list[Track]]

_MIN_DETECTIONS_WITHOUT_TIMEOUT = 3
_MAX_FRAGMENT_START_OFFSET = 2  # Frames between the starts of two fragments of one line.


def track_lines(samples: Iterable[SampledFrame], config: TrackerConfig = DEFAULT_CONFIG) -> Iterator[TrackedFrame]:
    """Yield each frame with the tracks that are visible in it, about `config.lookback_seconds` late.

    Args:
        samples: The output of `sample_frames`. If it raises `ValueError`, the frames before that are yielded first.
    """
    tracker = Tracker(config)
    try:
        for sample in samples:
            yield from tracker.add_frame(sample)
    except ValueError:
        yield from tracker.flush_frames()
        raise
    yield from tracker.flush_frames()


class _StaticMatch(NamedTuple):
    """A track's match at its previous position, and whether a fade or one corrupt frame explains a poor one."""

    match: TemplateMatch
    is_degraded: bool

    @property
    def is_lost(self) -> bool:
        return not self.match.is_intact and not self.is_degraded


class _Update(NamedTuple):
    """The arguments of `Track.add_sample`."""

    detection: Detection | None = None
    template: EdgeTemplate | None = None
    has_changed: bool = False


class Tracker:
    """The state of `track_lines`. A sample is processed once the next one has arrived."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._buffer = FrameBuffer(config)
        self._active_tracks: list[Track] = []
        self._ended_tracks: list[Track] = []
        self._scrolling_tracks: set[Track] = set()
        self._previous_frame: Frame | None = None
        self._pending_sample: SampledFrame | None = None

    def add_frame(self, item: SampledFrame) -> Iterator[TrackedFrame]:
        """Buffer the next frame, and yield those whose tracks are final."""
        self._buffer.add_frame(item)
        if item.sampled:
            sample, self._pending_sample = self._pending_sample, item
            if sample:
                self._process_sample(sample, item.frame)
                yield from self._release_frames(sample.frame)

    def flush_frames(self) -> Iterator[TrackedFrame]:
        """End all tracks, and yield the remaining frames."""
        if self._pending_sample:
            self._process_sample(self._pending_sample, self._buffer.last_frame)
            for track in self._active_tracks:
                self._finish_track(track, self._buffer.last_frame)
            yield from self._release_frames(None)

    def _release_frames(self, current: Frame | None) -> Iterator[TrackedFrame]:
        for item in self._buffer.release_frames(current):
            number = item.frame.number
            self._ended_tracks = [track for track in self._ended_tracks if track.last_frame >= number]
            tracks = (*self._ended_tracks, *self._active_tracks)
            yield item, [track for track in tracks if track.first_frame <= number <= track.last_frame]

    def _process_sample(self, sample: SampledFrame, next_frame: Frame) -> None:
        assert sample.lines is not None
        frame = sample.frame
        adjacent_frames = [other for other in (self._previous_frame, next_frame) if other and other is not frame]
        detections = SampleDetections[Track](frame, sample.lines, adjacent_frames, self._config)
        matches = {track: self._match_static(track, detections) for track in self._active_tracks}
        absent = [track for track, static in matches.items() if static.is_lost and not static.match.is_present]
        page_step = estimate_page_step(absent, frame, self._config)
        motions = {
            track: estimate_motion(track, frame, next_frame, page_step, self._config) if static.is_lost else Motion()
            for track, static in matches.items()
        }
        self._scrolling_tracks = {track for track, motion in motions.items() if motion and motion.is_continuous}

        continued, ended = [], []
        for track, motion in motions.items():
            if motion and self._extend_track(track, detections, matches[track], motion):
                continued.append(track)
            else:
                ended.append(track)
        for track in ended:
            if not track.is_absorbed:
                self._finish_track(track, frame)
        self._ended_tracks += ended
        self._active_tracks = continued + [self._start_track(frame, *new) for new in detections.iter_unassigned()]
        self._previous_frame = frame

    def _match_static(self, track: Track, detections: SampleDetections[Track]) -> _StaticMatch:
        def match_frame(frame: Frame, check_strokes: bool = True) -> TemplateMatch:
            return track.template.match_image(frame, track.shift, check_strokes)

        match = match_frame(detections.frame)
        if match.is_intact:
            return _StaticMatch(match, False)
        next_number = detections.frame.number + 1
        if any(match_frame(frame).is_intact for frame in self._buffer.get_frames(next_number, next_number)):
            return _StaticMatch(match, True)
        contrasts = (match_frame(frame, check_strokes=False).contrast for frame in detections.adjacent_frames)
        min_contrast = self._config.fade_ratio * match.contrast
        is_fading = match.is_present and not track.is_moving and any(value > min_contrast for value in contrasts)
        return _StaticMatch(match, is_fading)

    def _extend_track(
        self, track: Track, detections: SampleDetections[Track], static: _StaticMatch, motion: Motion
    ) -> bool:
        """Extend `track` to this sample and assign it the detections that coincide with it. False if it has ended."""
        frame = detections.frame
        if not motion.step.any() and not track.is_moving and self._has_gap(track, frame):
            return False
        indices = detections.find_indices(compute_bounds(track.quad + motion.step))
        if motion.is_continuous:  # A ticker that scrolls under its label stays separate from the label.
            owners = detections.owners
            indices = [index for index in indices if index not in owners or owners[index].is_moving] or indices
        update = self._plan_update(track, detections, detections.merge_lines(indices), static, motion)
        if update is None:
            return False
        owner = detections.assign_lines(indices, track)
        if owner is not track and (owner.is_moving if motion.is_continuous else self._can_merge(track, owner)):
            owner.merge_fragment(track)
            track.set_end(frame)
            return False
        track.apply_step(motion.step, frame)
        track.add_sample(frame, *update)
        # The search for its start ran before its velocity was known. That frame may have left the buffer.
        is_first_step = motion.is_continuous and track.sample_count == 2
        if is_first_step and (frames := self._buffer.get_frames(last_number=track.first_frame)):
            track.set_start(self._find_last_frame(frames[::-1], track.is_present))
        return True

    def _plan_update(
        self,
        track: Track,
        detections: SampleDetections[Track],
        detection: Detection | None,
        static: _StaticMatch,
        motion: Motion,
    ) -> _Update | None:
        """Decide what `detection` adds to `track`. None means that the track has ended."""
        has_moved = bool(motion.step.any())
        if detection is None:
            is_stale = detections.frame.time - track.last_keyframe.time > self._config.timeout_seconds
            can_expire = has_moved or track.detection_count < _MIN_DETECTIONS_WITHOUT_TIMEOUT
            return None if is_stale and can_expire else _Update(has_changed=has_moved)
        max_length = 2 * compute_length(track.quad) + abs(motion.step[0])
        if has_moved and not track.is_moving and compute_length(detection.quad) > max_length:
            return None  # A short template matches by chance inside a long line.
        if motion.is_continuous:
            quad = extend_trailing_edge(detection.quad, track.quad + motion.step, motion.step)
            return _Update(detection._replace(quad=quad), detections.get_template(quad), True)
        return self._plan_static_update(track, detections, detection, static, motion.step)

    def _plan_static_update(
        self,
        track: Track,
        detections: SampleDetections[Track],
        detection: Detection,
        static: _StaticMatch,
        step: np.ndarray,
    ) -> _Update | None:
        """Check the detection of a line that is at rest, or has jumped by `step`, for strokes that the track lacks."""
        frame = detections.frame
        carried = detection._replace(quad=track.quad + step)
        if self._contains_other_track(track, detection.quad):
            detection = carried
        if is_region_unchanged(track, frame, detection.quad, step, self._config):
            return _Update(detection)
        template = detections.get_template(detection.quad)

        def has_gained(keyframe: Keyframe) -> bool:
            return has_gained_strokes(track, keyframe, template, step, static.match.contrast, self._config)

        if template and not static.is_degraded and has_gained(track.last_keyframe):
            if frame.time - track.growth_time > self._config.typing_seconds:
                return None
            track.growth_time = frame.time
            return _Update(detection, template, True)
        if template and is_longer(detection.quad, track.quad) and has_gained(track.first_keyframe):
            return _Update(carried, None, bool(step.any()))  # The additional words appeared later than this line.
        return _Update(detection, template, bool(step.any()))

    def _has_gap(self, track: Track, frame: Frame) -> bool:
        """Whether the line was absent for more than `max_gap_seconds` since the last sample."""
        between = self._buffer.get_frames(track.last_frame + 1, frame.number - 1)
        # Every such gap includes one of these frames.
        stride = int(self._config.max_gap_seconds * len(between) / (frame.time - track.end or 1)) + 1
        stride = max(stride, 1)
        if all(map(track.is_present, between[stride - 1 :: stride])):
            return False
        frames = self._buffer.get_frames(track.last_frame, frame.number)
        return self._find_last_frame(frames, track.is_present).number < frame.number - 1

    def _contains_other_track(self, track: Track, quad: np.ndarray) -> bool:
        """Whether a detection of `track` also covers a line with different timing, which must stay separate."""
        if not is_longer(quad, track.quad):
            return False
        box = compute_bounds(quad)
        return any(
            is_row_neighbor(box, other.box)
            and compute_overlap(box, other.box) > 0.5
            and (other in self._scrolling_tracks or compute_overlap(track.box, other.box) < 0.5)
            and not self._can_merge(track, other)
            for other in self._active_tracks
        )

    def _can_merge(self, track: Track, other: Track) -> bool:
        """Whether the stationary `track` and `other` are one line. A label appears together with its ticker."""
        return other not in self._scrolling_tracks and is_fragment_pair(track, other)

    def _finish_track(self, track: Track, limit: Frame) -> None:
        """Extend `track` to the last frame, up to `limit`, that shows it."""
        match = track.match(limit, check_strokes=False)
        is_edited = not track.is_moving and match.is_present and match.contrast > 1 / self._config.fade_ratio
        frames = self._buffer.get_frames(min(track.last_frame, limit.number), limit.number)
        track.set_end(self._find_last_frame(frames, track.is_intact if is_edited else track.is_present))

    def _start_track(self, frame: Frame, detection: Detection, template: EdgeTemplate) -> Track:
        """Start a track at the first frame that shows its line, and end there the tracks that it replaced."""
        track = Track(frame, detection, template, self._config.lookback_seconds)
        replaced = [
            other for other in self._ended_tracks if not other.is_absorbed and is_same_line(other.box, track.box)
        ]

        def is_visible(earlier: Frame) -> bool:
            match = template.match_image(earlier)
            # Where the detector saw nothing, a weak match at full contrast is background that the template includes.
            is_undetected = self._previous_frame is not None and earlier.number <= self._previous_frame.number
            is_weak = match.correlation < self._config.min_predicted_correlation
            if is_undetected and is_weak and match.contrast > 1 / self._config.fade_ratio:
                return False
            return match.is_present and not any(
                earlier.number <= other.observations[-1].number
                or (earlier.number <= other.last_frame + 2 and other.match(earlier).quality > match.quality)
                for other in replaced
                if other.is_confirmed
            )

        frames = self._buffer.get_frames(last_number=frame.number)
        first = self._find_last_frame(frames[::-1], is_visible)
        track.set_start(first)
        track.is_start_truncated = first is frames[0]
        if replaced:
            predecessor = max(replaced, key=lambda other: (other.is_confirmed, other.last_frame))
            track.replacement_loss = measure_mutual_loss(predecessor, template, frame)
        for other in replaced:
            if other.last_frame >= first.number:
                other.is_absorbed = first.number <= other.first_frame or not other.is_confirmed
                other.last_frame = first.number - 1
                other.end = first.time
        return track

    def _find_last_frame(self, frames: Sequence[Frame], is_visible: Callable[[Frame], bool]) -> Frame:
        return find_last_visible_frame(frames, is_visible, self._config.max_gap_seconds)


def is_longer(quad: np.ndarray, other: np.ndarray) -> bool:
    """Whether `quad` is longer than `other` by more than half a line height, which is about one character."""
    return compute_length(quad) > compute_length(other) + 0.5 * compute_height(quad)


def is_fragment_pair(first: Track, second: Track) -> bool:
    """Whether two tracks that one detection spans are one line: they are adjacent and appeared together."""
    later = max(first, second, key=lambda track: track.first_frame)
    is_simultaneous = abs(first.first_frame - second.first_frame) <= _MAX_FRAGMENT_START_OFFSET
    return (is_simultaneous or later.is_start_truncated) and is_row_neighbor(first.box, second.box, 1)


def extend_trailing_edge(quad: np.ndarray, predicted: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Extend a horizontally scrolling `quad` to the trailing edge of `predicted`.

    Trailing words that the detector missed would otherwise start a second track in the next sample.
    """
    if abs(step[1]) > 1 or not is_horizontal(quad):
        return quad
    quad = quad.copy()
    corners, select_outer = ([1, 2], np.maximum) if step[0] < 0 else ([0, 3], np.minimum)
    quad[corners, 0] = select_outer(quad[corners, 0], predicted[corners, 0])
    return quad


def is_region_unchanged(track: Track, frame: Frame, quad: np.ndarray, step: np.ndarray, config: TrackerConfig) -> bool:
    """Whether `quad` in `frame` equals the last keyframe, moved by `step`, up to noise. It then needs no template."""
    if is_longer(quad, track.template.quad):
        return False
    keyframe = track.last_keyframe
    current = frame.pixels[get_window(quad, frame.shape)]
    offset = keyframe.get_offset(track.displacement + step)
    previous = keyframe.band.pixels[get_window(quad.round() + offset, keyframe.band.pixels.shape)]
    if current.shape != previous.shape:
        return False
    return int((np.maximum(current, previous) - np.minimum(current, previous)).max(initial=0)) < config.max_pixel_noise


def measure_mutual_loss(track: Track, template: EdgeTemplate, frame: Frame) -> float:
    """Return the smaller stroke loss of an ended `track` in `frame`, and of its successor's `template` in its keyframe.

    A replaced character loses strokes in both directions. A changed background usually does so in only one.
    """
    if template.polarity != track.template.polarity:
        return 0.0
    keyframe = track.last_keyframe
    backward = template.match_image(keyframe.band, keyframe.get_offset(track.displacement))
    return min(track.match(frame).stroke_loss, backward.stroke_loss)


def has_gained_strokes(
    track: Track, keyframe: Keyframe, template: EdgeTemplate, step: np.ndarray, contrast: float, config: TrackerConfig
) -> bool:
    """Whether a new detection's `template` has strokes that `keyframe` lacks.

    Args:
        step: The track's motion since its last sample.
        contrast: The track's current contrast. A much fainter keyframe is part of a fade, and is no evidence.
    """
    offset = keyframe.get_offset(track.displacement)
    keyframe_contrast = track.template.match_image(keyframe.band, track.shift + offset, check_strokes=False).contrast
    if contrast > config.fade_ratio * keyframe_contrast:
        return False
    return not template.match_image(keyframe.band, offset - step).is_intact
