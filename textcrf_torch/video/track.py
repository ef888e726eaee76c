"""The state of one tracked line."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.association import Detection, FrameBand
from textcrf_torch.video.boxes import Box, compute_bounds, compute_length
from textcrf_torch.video.template import ZERO_SHIFT, EdgeTemplate, TemplateMatch

_MIN_HISTORY_SECONDS = 4.0  # Observations are kept for this long beyond the tracker's lookback.
_QUAD_HISTORY_LENGTH = 15
_TEMPLATE_UPDATE_RATIO = 1.1  # A template with this much more weight replaces the current one.


class Observation(NamedTuple):
    """A track in one sampled frame.

    Attributes:
        displacement: How far (x, y) the text has moved since the track began.
        shift: How far it has moved since `template` was made.
        revision: Increases whenever the line's pixels change by more than a translation.
    """

    number: int
    time: float
    quad: np.ndarray
    displacement: np.ndarray
    template: EdgeTemplate
    shift: np.ndarray
    revision: int


class Keyframe(NamedTuple):
    """The rows around a track in a sample with a detection, and the track's displacement there."""

    band: FrameBand
    time: float
    displacement: np.ndarray

    def get_offset(self, displacement: np.ndarray) -> np.ndarray:
        """Return the translation (x, y) into `band` from a frame in which the track has `displacement`."""
        return self.displacement - displacement - (0, self.band.top)


class Track:
    """A line from `first_frame` to `last_frame` inclusive, which is from `start` until `end` in seconds.

    Attributes:
        sample_count, detection_count, move_count: The samples that it spans, those in which it was detected, and
            those in which it had moved.
        score: The highest score of its detections.
        box: The bounds of `quad`.
        first_keyframe, last_keyframe: The first and last detections since the line last changed.
        growth_time: When the line last gained strokes, as it does while it is typed.
        is_start_truncated: Whether it may have begun before the oldest buffered frame.
        replacement_loss: The `measure_mutual_loss` with the track that last had its position, or 0.
        is_absorbed: Whether it proved to be a fragment of another track.
    """

    def __init__(self, frame: Frame, detection: Detection, template: EdgeTemplate, lookback_seconds: float) -> None:
        self.template = template
        self.shift = self.displacement = ZERO_SHIFT
        self.velocity = np.zeros(2)
        self.sample_count = self.detection_count = self.move_count = self._revision = 0
        self.score = self.replacement_loss = 0.0
        self.is_start_truncated = self.is_absorbed = self.is_moving = False
        self.observations: deque[Observation] = deque()
        self._history_seconds = lookback_seconds + _MIN_HISTORY_SECONDS
        self._quads: deque[np.ndarray] = deque(maxlen=_QUAD_HISTORY_LENGTH)
        self.set_start(frame)
        self.add_sample(frame, detection, template)

    @property
    def quad(self) -> np.ndarray:
        """`(4,2)` pixels in the latest sample."""
        return self.observations[-1].quad

    @property
    def is_confirmed(self) -> bool:
        """Whether the line was detected in at least half of its samples, and twice if it has two."""
        return self.detection_count >= max(min(self.sample_count, 2), 0.5 * self.sample_count)

    @property
    def is_stationary(self) -> bool:
        return self.move_count <= 0.1 * self.sample_count

    def get_quad(self, frame: Frame) -> np.ndarray:
        """Return the `(4,2)` quad in `frame`, interpolated between samples."""
        observation, step = self._get_adjacent_observations(frame)[0]
        return observation.quad + step

    def get_covering_quads(self, frame: Frame) -> list[np.ndarray]:
        """Return distinct `(4,2)` quads whose union covers the line in `frame`.

        A ticker's text moves while its box stays, so quads are returned both with and without the motion.
        """
        adjacent = self._get_adjacent_observations(frame)
        quads = [observation.quad + offset for observation, step in adjacent for offset in (step, 0)]
        if not self.move_count:
            quads.append(self.quad)
        return list({quad.round().tobytes(): quad for quad in quads}.values())

    def draw_strokes(self, mask: np.ndarray, frame: Frame) -> None:
        """Set the template's strokes, dilated over their outlines, in the `(H,W)` bool `mask` of `frame`."""
        template, shift = self.template, self.shift
        if self.move_count:
            observation, step = self._get_adjacent_observations(frame)[1]
            template, shift = observation.template, observation.shift + step
        radius = max(round(0.12 * template.height / template.stride), 2)
        strokes = ndimage.maximum_filter(template.foreground, 2 * radius + 1)
        strokes = strokes.repeat(template.stride, 0).repeat(template.stride, 1)
        x, y = template.corner + shift
        target = mask[max(y, 0) : max(y + strokes.shape[0], 0), max(x, 0) : max(x + strokes.shape[1], 0)]
        target |= strokes[max(-y, 0) :, max(-x, 0) :][: target.shape[0], : target.shape[1]]

    def match(self, frame: Frame, check_strokes: bool = True) -> TemplateMatch:
        """Compare the template with `frame`, assuming that the line has kept its velocity, or else has stopped."""
        match = self.template.match_image(frame, self.predict_shift(frame), check_strokes)
        if self.is_moving and not match.is_present:
            return self.template.match_image(frame, self.shift, check_strokes)
        return match

    def is_present(self, frame: Frame) -> bool:
        return self.match(frame, check_strokes=False).is_present

    def is_intact(self, frame: Frame) -> bool:
        return self.match(frame).is_intact

    def predict_shift(self, frame: Frame) -> np.ndarray:
        """Return the template's shift (x, y) in `frame`, assuming constant velocity."""
        if not self.is_moving:
            return self.shift
        return self.shift + (self.velocity * (frame.time - self.observations[-1].time)).round().astype(int)

    def set_start(self, frame: Frame) -> None:
        self.first_frame = frame.number
        self.start = self.growth_time = frame.time

    def set_end(self, frame: Frame) -> None:
        self.last_frame = frame.number
        self.end = frame.end

    def apply_step(self, step: np.ndarray, frame: Frame) -> None:
        """Record that the text has moved by `step` (x, y) between the last sample and `frame`."""
        self.velocity = step / (frame.time - self.observations[-1].time)
        self.is_moving = bool(step.any())
        if self.is_moving:
            self.shift = self.shift + step
            self.displacement = self.displacement + step
            self.move_count += 1
            self._quads = deque([self.quad + step], _QUAD_HISTORY_LENGTH)

    def add_sample(
        self, frame: Frame, detection: Detection | None, template: EdgeTemplate | None, has_changed: bool = False
    ) -> None:
        """Extend the track to `frame`. With `has_changed`, `detection` and `template` replace all earlier ones."""
        self.sample_count += 1
        self._revision += has_changed
        if detection:
            self.detection_count += 1
            self.score = max(self.score, detection.score)
            if has_changed:
                self._quads.clear()
            self._quads.append(detection.quad)
            if template and (has_changed or template.weight > _TEMPLATE_UPDATE_RATIO * self.template.weight):
                self.template = template
                self.shift = ZERO_SHIFT
            self.last_keyframe = Keyframe(detection.band, frame.time, self.displacement)
            if has_changed or self.detection_count <= 2:  # The first sample may be in a fade.
                self.first_keyframe = self.last_keyframe
        quad = self._estimate_quad()
        self.box: Box = compute_bounds(quad)
        self.observations.append(
            Observation(frame.number, frame.time, quad, self.displacement, self.template, self.shift, self._revision)
        )
        while len(self.observations) > 2 and self.observations[1].time < frame.time - self._history_seconds:
            self.observations.popleft()
        self.set_end(frame)

    def merge_fragment(self, fragment: "Track") -> None:
        """Take over another part of the same line, after `add_sample` with the detection that spans both."""
        fragment.is_absorbed = True
        self._quads = deque([self._quads[-1]], _QUAD_HISTORY_LENGTH)
        self.observations[-1] = self.observations[-1]._replace(quad=self._quads[-1])
        self.box = compute_bounds(self.quad)

    def _estimate_quad(self) -> np.ndarray:
        """Return the median of the longest third of the quads, since detections are more often too short."""
        longest = sorted(self._quads, key=compute_length)[len(self._quads) * 2 // 3 :]
        return longest[0] if len(longest) == 1 else np.sort(longest, 0)[len(longest) // 2]

    def _get_adjacent_observations(self, frame: Frame) -> list[tuple[Observation, np.ndarray]]:
        """Return the observations before and after `frame`, each with the text's step from there to `frame`."""
        index = sum(observation.number <= frame.number for observation in self.observations)
        index = min(max(index, 1), len(self.observations) - 1)
        before, after = self.observations[max(index - 1, 0)], self.observations[index]
        fraction = (frame.time - before.time) / (after.time - before.time or 1)
        displacement = before.displacement + (after.displacement - before.displacement) * fraction
        return [(item, (displacement - item.displacement).round().astype(int)) for item in (before, after)]
