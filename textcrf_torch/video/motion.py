"""Finding where a tracked line has moved: by prediction where possible, and otherwise by cross-correlation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textcrf_torch.media.frames import Frame
from textcrf_torch.video.boxes import compute_length, is_horizontal
from textcrf_torch.video.template import ZERO_SHIFT
from textcrf_torch.video.track import Track
from textcrf_torch.video.tracker_config import TrackerConfig

_PAGE_PROBE_COUNT = 4
_MIN_PROBE_ASPECT_RATIO = 5  # Shorter lines match elsewhere by chance.


class Motion(NamedTuple):
    """A line's `step` (x, y) since the last sample, and whether it scrolls continuously rather than jumped once."""

    step: np.ndarray = ZERO_SHIFT
    is_continuous: bool = False


def estimate_page_step(tracks: Sequence[Track], frame: Frame, config: TrackerConfig) -> np.ndarray | None:
    """Return the step (x, y) by which most `tracks` have scrolled vertically, as in a terminal, or None.

    Args:
        tracks: The tracks that are no longer at their positions in `frame`.
    """
    probes = [
        track
        for track in tracks
        if not track.velocity[0]
        and is_horizontal(track.quad)
        and compute_length(track.quad) > _MIN_PROBE_ASPECT_RATIO * track.template.height
    ]
    probes.sort(key=lambda track: track.box[1])
    best_step, best_count = None, 0
    for probe in probes[:: -max(len(probes) // _PAGE_PROBE_COUNT, 1)]:
        # The window spans the frame's height.
        center = probe.shift + np.array([0, round((frame.height - probe.box[1] - probe.box[3]) / 2)])
        step = probe.template.search_shift(frame, center, np.array([0, frame.height / 2])) - probe.shift
        if step.any() and _is_correlated(probe, frame, step, config):
            count = sum(_is_correlated(track, frame, step, config) for track in probes)
            if count > best_count:
                best_step, best_count = step, count
            if 2 * count >= len(probes):
                break
    return best_step


def estimate_motion(
    track: Track, frame: Frame, next_frame: Frame, page_step: np.ndarray | None, config: TrackerConfig
) -> Motion | None:
    """Return the motion of a track that is no longer intact at its position in `frame`, or None if it is gone.

    Args:
        next_frame: The next sample, which tells continuous motion from a jump.
        page_step: The result of `estimate_page_step`.
    """
    template = track.template
    if page_step is not None:
        if template.match_image(frame, track.shift + page_step).is_intact:
            return Motion(page_step, False)
        if track.velocity @ page_step > 0 and _is_correlated(track, frame, page_step, config):
            return Motion(page_step, True)
        if track.box[1] + page_step[1] < 0 or track.box[3] + page_step[1] > frame.height:
            return None
    shift = template.refine_shift(frame, track.predict_shift(frame)) if track.is_moving else None
    if shift is None or not _is_correlated(track, frame, shift - track.shift, config):
        shift = _search_shift(track, frame, track.shift, frame.time - track.observations[-1].time, config)
    step = shift - track.shift
    match = template.match_image(frame, shift)
    min_correlation = max(template.compute_correlation(frame, track.shift), config.min_search_correlation)
    if not step.any() or not match.is_present or match.correlation < min_correlation:
        return None
    if track.velocity @ step > 0:
        return Motion(step, True)
    # A centered line in which one word changes also shifts, but only once.
    next_shift = _search_shift(track, next_frame, shift, next_frame.time - frame.time, config)
    if (next_shift - shift) @ step > 0 and template.match_image(next_frame, next_shift, check_strokes=False).is_present:
        return Motion(step, True)
    return Motion(step, False) if match.is_intact else None


def _is_correlated(track: Track, frame: Frame, step: np.ndarray, config: TrackerConfig) -> bool:
    return track.template.compute_correlation(frame, track.shift + step) > config.min_predicted_correlation


def _search_shift(track: Track, frame: Frame, center: np.ndarray, seconds: float, config: TrackerConfig) -> np.ndarray:
    speed = np.array([config.max_horizontal_speed, config.max_vertical_speed]) * track.template.height
    radius = np.minimum(speed * min(max(seconds, 0.1), 1), [frame.width / 2, frame.height / 2])
    return track.template.search_shift(frame, center, radius)
