"""The tracker's thresholds."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class TrackerConfig:
    """Settings of `track_lines`. All are positive. Correlation and contrast are those of `TemplateMatch`.

    Attributes:
        lookback_seconds: How long frames are buffered, so that a line that is detected late gets its true start.
        max_buffer_bytes: Budget of that buffer, at 3 bytes a pixel. Larger frames get a shorter lookback, and are
            sampled more often than `rate` if the frames between two samples would exceed a third of it.
        max_gap_seconds: Longest absence within one track. A single missing frame may last three times as long.
        typing_seconds: A line that gains strokes again within this time is being typed, and keeps its track.
        timeout_seconds: A moving or rarely detected track ends after this time without a detection.
        min_correlation: A template is present in a frame above this correlation.
        min_contrast: ... and above this relative contrast. Compression leaves a faint residual of removed text.
        max_stroke_loss: A character has changed once it loses this fraction of its edges. An 8 that becomes a 9 loses
            0.08 in small, blurred type and about 0.2 in sharp type.
        fade_ratio: A contrast change by this factor is a fade, during which strokes are not compared.
        max_pixel_noise: Luma levels by which compression changes a static image.
        min_search_correlation: Lowest correlation at a position that a motion search found.
        min_predicted_correlation: Lowest correlation at a position that neither a search nor a detection supports.
        max_horizontal_speed: Range of the motion search, in line heights per second.
        max_vertical_speed: The same, vertically. A long line that moves only vertically may move any distance.
    """

    lookback_seconds: float = 1.0
    max_buffer_bytes: int = 2**30
    max_gap_seconds: float = 0.1
    typing_seconds: float = 0.3
    timeout_seconds: float = 2.0
    min_correlation: float = 0.55
    min_contrast: float = 0.1
    max_stroke_loss: float = 0.06
    fade_ratio: float = 1.5
    max_pixel_noise: int = 32
    min_search_correlation: float = 0.65
    min_predicted_correlation: float = 0.8
    max_horizontal_speed: float = 30.0
    max_vertical_speed: float = 8.0

    def __post_init__(self) -> None:
        for field in fields(self):
            if not (value := getattr(self, field.name)) > 0:
                raise ValueError(f"Expected {field.name} > 0; got {value}.")


DEFAULT_CONFIG = TrackerConfig()
