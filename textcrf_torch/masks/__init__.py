"""Stroke masks: on request, a small network segments the glyphs in rectified tiles of each line."""

from textcrf_torch.masks.strokes import compute_stroke_masks

__all__ = ["compute_stroke_masks"]
