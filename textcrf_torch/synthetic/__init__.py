"""Seeded synthetic images with exact line quads and stroke masks."""

from .canvas import Sample, draw_text
from .fonts import find_system_fonts
from .glyphs import TextStyle
from .renderer import STYLES, Renderer

__all__ = ["STYLES", "Renderer", "Sample", "TextStyle", "draw_text", "find_system_fonts"]
