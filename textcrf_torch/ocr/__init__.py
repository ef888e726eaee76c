"""Reading detected lines: `recognizer(crop_lines(frame, quads))` gives one `Reading` a line."""

from textcrf_torch.ocr.filter import OcrFilter
from textcrf_torch.ocr.rapid import RapidOCR
from textcrf_torch.ocr.reading import Reading, Recognizer, RecognizerError
from textcrf_torch.ocr.recognizer import TextRecognizer
from textcrf_torch.ocr.tesseract import Tesseract
from textcrf_torch.ops.crops import crop_lines

__all__ = [
    "OcrFilter",
    "RapidOCR",
    "Reading",
    "Recognizer",
    "RecognizerError",
    "Tesseract",
    "TextRecognizer",
    "crop_lines",
]
