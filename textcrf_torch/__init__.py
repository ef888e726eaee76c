"""Find and read text in video frames and photos."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textcrf_torch.detector import Detections, TextDetector
    from textcrf_torch.ocr import TextRecognizer
    from textcrf_torch.spotter import SpottedText, TextSpotter

__all__ = ["Detections", "SpottedText", "TextDetector", "TextRecognizer", "TextSpotter"]

_MODULES = {
    "Detections": "detector",
    "SpottedText": "spotter",
    "TextDetector": "detector",
    "TextRecognizer": "ocr",
    "TextSpotter": "spotter",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that ``textcrf --help`` does not import torch.
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
