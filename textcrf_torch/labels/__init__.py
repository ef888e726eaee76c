"""Readers for the label formats of text detection data sets, and a COCO writer. Nothing here imports torch."""

from textcrf_torch.labels.dataset import FORMATS, read_labels
from textcrf_torch.labels.records import LabelError, LabelledImage

__all__ = ["FORMATS", "LabelError", "LabelledImage", "read_labels"]
