"""Stages that group a field's text blocks into ``Lines``, and filters that rescore, adjust or reject ``Lines``."""

from textcrf_torch.lines.context import LineContext
from textcrf_torch.lines.links import LinkGrouper
from textcrf_torch.lines.nms import LineNms, OccupancyNms
from textcrf_torch.lines.refiner import LineRefiner
from textcrf_torch.lines.rules import ChainGrouper, ExtensionGrouper
from textcrf_torch.lines.verifier import LineVerifier

__all__ = [
    "ChainGrouper",
    "ExtensionGrouper",
    "LineContext",
    "LineNms",
    "LineRefiner",
    "LineVerifier",
    "LinkGrouper",
    "OccupancyNms",
]
