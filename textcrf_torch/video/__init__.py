"""Jobs on whole videos: timed text, masks, redaction and coverage. All stream, and write no frame to disk."""

from textcrf_torch.media.frames import Frame, read_frames
from textcrf_torch.video.erasing import erase
from textcrf_torch.video.event_files import convert_events, read_events, write_events
from textcrf_torch.video.events import Event
from textcrf_torch.video.extraction import extract
from textcrf_torch.video.masking import masks
from textcrf_torch.video.redaction import redact, redacted
from textcrf_torch.video.sampling import Zones
from textcrf_torch.video.subtitles import Cue, cues, write_subtitles
from textcrf_torch.video.text_coverage import Coverage, coverage
from textcrf_torch.video.tracker_config import TrackerConfig

__all__ = [
    "Coverage",
    "Cue",
    "Event",
    "Frame",
    "TrackerConfig",
    "Zones",
    "convert_events",
    "coverage",
    "cues",
    "erase",
    "extract",
    "masks",
    "read_events",
    "read_frames",
    "redact",
    "redacted",
    "write_events",
    "write_subtitles",
]
