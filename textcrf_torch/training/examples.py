"""Labeled images as the tensors that the detector takes."""

import numpy as np
import torch
from torch import Tensor

from textcrf_torch.labels import LabelledImage
from textcrf_torch.media.images import read_image

Example = tuple[Tensor, dict[str, Tensor]]


def as_example(pixels: np.ndarray, quads: np.ndarray, ignore: np.ndarray) -> Example:
    """Return the frame ``(3,H,W)`` of ``pixels (H,W,3)``, and the target of ``quads (L,4,2)`` and ``ignore (L,)``."""
    frame = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
    return frame, {"quads": torch.tensor(quads), "ignore": torch.tensor(ignore)}


def load_example(labeled: LabelledImage) -> Example:
    return as_example(read_image(labeled.image), labeled.quads, labeled.ignore)
