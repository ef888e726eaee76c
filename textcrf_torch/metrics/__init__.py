"""Text detection metrics, as torchmetrics classes whose `compute()` returns a dict."""

from textcrf_torch.metrics.blocks import BlockCalibration, BlockScore
from textcrf_torch.metrics.coverage import LineCoverage, LineVerdicts, judge_lines
from textcrf_torch.metrics.overlap import Icdar2003, IoUMatch, PixelScore

__all__ = [
    "BlockCalibration",
    "BlockScore",
    "Icdar2003",
    "IoUMatch",
    "LineCoverage",
    "LineVerdicts",
    "PixelScore",
    "judge_lines",
]
