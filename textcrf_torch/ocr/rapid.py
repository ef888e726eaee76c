"""The PP-OCR recognizer that the `rapidocr` package ships, for Chinese, Japanese and hard fonts."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ocr.reading import Reading, RecognizerError

_MODEL_PATH = "models/PP-OCRv6_rec_small.onnx"
_INPUT_HEIGHT = 48


class RapidOCR:
    """A `Recognizer` that runs the model file itself, since the package's loader may download models.

    Raises:
        RecognizerError: The optional extra is not installed.
    """

    def __init__(self) -> None:
        package = find_spec("rapidocr")
        model = Path(package.origin).parent / _MODEL_PATH if package and package.origin else None
        if not (model and model.is_file() and find_spec("onnxruntime")):
            raise RecognizerError('RapidOCR is an optional extra: `pip install "rapidocr>=3.10,<4" onnxruntime`.')
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_cpu_mem_arena = False  # An arena keeps growing as lines of new widths arrive.
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._alphabet = ["", *self._session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]

    def __call__(self, crops: Sequence[Tensor]) -> list[Reading]:
        """Read `(C,h,w)` uint8 crops of one line each."""
        # One at a time: padding to a common width would make a line's text depend on its neighbors.
        return [self._read_crop(crop) for crop in crops]

    def _read_crop(self, crop: Tensor) -> Reading:
        width = max(round(crop.shape[2] * _INPUT_HEIGHT / crop.shape[1]), 16)
        bgr = crop.cpu().expand(3, -1, -1).flip(0)[None] / 127.5 - 1
        image = F.interpolate(bgr, (_INPUT_HEIGHT, width), mode="bilinear", antialias=True)
        (probabilities,) = self._session.run(None, {self._session.get_inputs()[0].name: image.numpy()})[0]
        labels = probabilities.argmax(1)
        starts = np.flatnonzero((labels != 0) & (np.diff(labels, prepend=0) != 0))  # CTC decoding.
        symbols = [(letter, float(probabilities[i].max())) for i in starts for letter in self._alphabet[labels[i]]]
        text = "".join(letter for letter, _ in symbols)
        characters = tuple(confidence for _, confidence in symbols[len(text) - len(text.lstrip()) : len(text.rstrip())])
        return Reading(text.strip(), float(np.mean(characters)), characters) if characters else Reading()
