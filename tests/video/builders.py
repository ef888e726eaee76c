"""Segments, events and stand-in recognizers for the tests of timed text."""

import numpy as np

from textcrf_torch.ocr import Reading
from textcrf_torch.video import Event
from textcrf_torch.video.segments import Position, Segment, Style


def make_quad(left, top, width, height):
    return np.array([[left, top], [left + width, top], [left + width, top + height], [left, top + height]], float)


def make_reading(text, uncertain=""):
    """Return a reading in which only the characters in `uncertain` have a low confidence."""
    return Reading(text, 0.95, tuple(0.4 if character in uncertain else 0.99 for character in text))


def make_segment(start, end, text, left=None, top=320, height=20, uncertain="", style=None, **fields):
    """Return a line in a 640x360 frame, centered unless `left` is given. A character is half as wide as it is tall."""
    width = len(text) * height / 2
    quad = make_quad(320 - width / 2 if left is None else left, top, width, height)
    return Segment(start, end, [Position(start, quad)], [make_reading(text, uncertain)], style or Style(), **fields)


def make_event(start, end, text, kind="subtitle", left=100, top=300, **fields):
    return Event(start, end, make_quad(left, top, 200, 20).tolist(), text, 0.95, kind, **fields)


def read_nothing(crops):
    """A recognizer that supports no script, so that only pixels can split or merge events."""
    return [Reading()] * len(crops)
