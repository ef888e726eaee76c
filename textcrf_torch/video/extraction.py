"""From a video to timed text: sample, track, record, read, merge and classify."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from statistics import fmean

import torch

from textcrf_torch.image_detection import get_device, round_quad
from textcrf_torch.media.streams import group_batches, prefetch_items
from textcrf_torch.ocr import Recognizer, Tesseract, TextRecognizer
from textcrf_torch.ocr.reading import get_character_confidences, get_crop_margin
from textcrf_torch.video.boxes import is_horizontal, is_row_neighbor
from textcrf_torch.video.classification import VideoLayout, classify_segments, is_scene_text
from textcrf_torch.video.events import Event
from textcrf_torch.video.merging import merge_segments
from textcrf_torch.video.recording import Recording, record_tracks
from textcrf_torch.video.sampling import EVERYWHERE, RATE, Video, Zones, sample_frames
from textcrf_torch.video.segments import Segment
from textcrf_torch.video.thumbnails import encode_thumbnail
from textcrf_torch.video.tracker_config import DEFAULT_CONFIG, TrackerConfig
from textcrf_torch.video.tracking import TrackedFrame, track_lines

_MIN_EVENT_SECONDS = 0.15  # Anything briefer is a false positive or a step of an animation.
_BATCH_BYTES = 2**26  # The images of the recordings that are read in one call.
_INITIAL_CROP_COUNT = 2
_MIN_VOTED_SECONDS = 0.3
# Clutter is often read as up to three letters with medium confidence, so outside the rows of the subtitles
# such a text needs a high one.
_MIN_WORD_LENGTH = 4
_LOW_CONFIDENCE = 0.5
_HIGH_CONFIDENCE = 0.75


def extract(
    video: Video,
    detector: torch.nn.Module,
    recognizer: Recognizer | None = None,
    *,
    rate: float = RATE,
    zones: Zones = EVERYWHERE,
    thumbnails: bool = False,
    config: TrackerConfig = DEFAULT_CONFIG,
) -> Iterator[Event]:
    """Yield one event for each appearance of a line of text, in order of start, once the video has been read.

    Args:
        video: A path, or an iterable of `Frame`.
        detector: A `TextDetector`, on any device.
        recognizer: By default the built-in one, on the detector's device.
        rate: Detections a second. Text that is visible for less than `1 / rate` seconds may be missed.
        zones: The parts of the frame in which lines count.
        thumbnails: Whether each event has an image of its line, for the review page.
        config: The tracker's thresholds.

    Raises:
        MediaError: The video cannot be read. The events of a damaged one are yielded first.
    """
    recognizer = recognizer or TextRecognizer.pretrained().to(get_device(detector))
    tracked_frames = track_lines(sample_frames(video, detector, rate, zones, config=config), config)
    return extract_events(tracked_frames, recognizer, zones=zones, thumbnails=thumbnails)


def extract_events(
    tracked_frames: Iterable[TrackedFrame],
    recognizer: Recognizer | None = None,
    *,
    zones: Zones = EVERYWHERE,
    thumbnails: bool = False,
) -> Iterator[Event]:
    """Do the work of `extract` on the output of `track_lines`, which is consumed in another thread."""
    recognizer = recognizer or TextRecognizer.pretrained()
    layout = None
    clock_offset = 0.0

    def measure_video() -> Iterator[TrackedFrame]:
        nonlocal layout, clock_offset
        for item in tracked_frames:
            frame = item[0].frame
            start = layout.start if layout else frame.time
            layout = VideoLayout(frame.width, frame.height, start, frame.end, bool(zones.include))
            clock_offset = frame.clock_offset
            yield item

    segments: list[Segment] = []
    failure = None
    batches = group_batches(record_tracks(measure_video()), _count_image_bytes, _BATCH_BYTES)
    try:
        with closing(prefetch_items(batches, 1)) as prefetched:  # Tracking continues while a batch is read.
            for batch in prefetched:
                segments += read_recordings(batch, recognizer, thumbnails)
    except ValueError as error:
        failure = error
    if layout:
        yield from build_events(segments, layout, recognizer, clock_offset)
    if failure:
        raise failure


def read_recordings(recordings: Sequence[Recording], recognizer: Recognizer, thumbnails: bool) -> list[Segment]:
    """Return the segments with their readings: of two crops each, and of all crops where those two disagree."""
    if thumbnails:
        for segment, images in recordings:
            segment.thumbnail = segment.thumbnail or encode_thumbnail(next(images.iter_crops()))
    margin = get_crop_margin(recognizer)
    pending = {
        segment: islice(images.iter_crops(margin), _get_max_crop_count(segment)) for segment, images in recordings
    }
    for crop_count in (_INITIAL_CROP_COUNT, None):
        jobs = [(segment, crop) for segment, crops in pending.items() for crop in islice(crops, crop_count)]
        readings = recognizer([crop for _, crop in jobs]) if jobs else []
        for (segment, _), reading in zip(jobs, readings, strict=True):
            segment.readings.append(reading)
        pending = {
            segment: crops
            for segment, crops in pending.items()
            if len({reading.text for reading in segment.readings}) > 1
        }
    return [segment for segment, _ in recordings]


def build_events(
    segments: Iterable[Segment], layout: VideoLayout, recognizer: Recognizer, clock_offset: float
) -> Iterator[Event]:
    """Merge a video's segments, drop those that are not text, and yield the others with their kinds."""

    def is_legible(segment: Segment, min_confidence: float, min_length: int = 1) -> bool:
        reading = segment.reading
        if sum(map(str.isalnum, reading.text)) < min_length:
            return False
        # A line's confidence may be the probability that every character is right, which is low for a long line.
        confidence = fmean(get_character_confidences(reading))
        if isinstance(recognizer, Tesseract):  # It gives even a wrong character a confidence near 0.9.
            confidence = min(confidence, reading.confidence)
        return confidence >= min_confidence

    lines = [
        segment
        for segment in merge_segments(segments)
        if segment.duration >= _MIN_EVENT_SECONDS and (segment.is_confirmed or is_legible(segment, _HIGH_CONFIDENCE, 3))
    ]
    kinds = dict(zip(lines, classify_segments(lines, layout), strict=True))
    subtitle_rows = {
        round(line.box[3]): line.box
        for line in lines
        if kinds[line] == "subtitle" and is_legible(line, _LOW_CONFIDENCE, _MIN_WORD_LENGTH)
    }
    for line, kind in kinds.items():
        is_in_subtitle_row = any(is_row_neighbor(line.box, box, math.inf) for box in subtitle_rows.values())
        min_length = 1 if is_in_subtitle_row else _MIN_WORD_LENGTH
        yield Event(
            line.start,
            line.end,
            round_quad(line.quad),
            line.reading.text,
            round(line.reading.confidence, 3),
            kind,
            legible=is_legible(line, _HIGH_CONFIDENCE) or is_legible(line, _LOW_CONFIDENCE, min_length),
            script=line.reading.script,
            clock_offset=clock_offset,
            thumbnail=line.thumbnail,
        )


def _get_max_crop_count(segment: Segment) -> int | None:
    """Scene text and brief segments are numerous. The latter also vote with the segments that they merge with."""
    is_page_line = is_horizontal(segment.quad) and abs(segment.get_box(segment.end)[0] - segment.box[0]) < 2
    return 1 if segment.duration < _MIN_VOTED_SECONDS or (is_scene_text(segment) and not is_page_line) else None


def _count_image_bytes(recording: Recording) -> int:
    return sum(image.nbytes for image in recording.images.images)
