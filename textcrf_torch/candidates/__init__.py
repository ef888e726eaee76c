"""Stages that turn uint8 frames ``(B,1|3,H,W)`` into ``Blocks``."""

from textcrf_torch.candidates.canny import Canny
from textcrf_torch.candidates.niblack import Niblack

__all__ = ["Canny", "Niblack"]
