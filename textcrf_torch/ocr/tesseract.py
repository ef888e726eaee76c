"""Tesseract, with one process for a batch of lines."""

import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from torch import Tensor

from textcrf_torch.ocr.hocr import parse_page
from textcrf_torch.ocr.preprocessing import render_pages
from textcrf_torch.ocr.reading import Reading, RecognizerError

_INSTALL_MESSAGE = (
    "The Tesseract program is not on PATH. Install it with `sudo apt-get install tesseract-ocr` (Debian, Ubuntu), "
    "`sudo dnf install tesseract` (Fedora), `brew install tesseract` (macOS) or "
    "`conda install -c conda-forge tesseract`."
)
_VARIABLES = {
    "tessedit_do_invert": 0,  # Pages are already dark on light, and an inverted pass would double the time.
    "tessedit_create_hocr": 1,
    "hocr_char_boxes": 1,
    "tessedit_create_txt": 1,  # Only the plain text tells which word boundaries in CJK text are spaces.
    "preserve_interword_spaces": 1,
}
_RETRY_CONFIDENCES = 0.7, 0.45  # Below these, the plain gray is read too, and then the opposite polarity.
_MIN_RETRY_GAIN = 0.25  # A few fragments of the wrong polarity are often read with medium confidence.


class Tesseract:
    """A `Recognizer` that runs the Tesseract program.

    Args:
        lang: Installed models joined by `+`, such as `"eng"`, `"deu+fra"` or `"script/Cyrillic"`.

    Raises:
        RecognizerError: The program or a model is not installed.
    """

    def __init__(self, lang: str = "eng") -> None:
        import pytesseract  # It imports pandas if that is installed, which is slow.

        try:
            installed = pytesseract.get_languages()
        except pytesseract.TesseractNotFoundError:
            raise RecognizerError(_INSTALL_MESSAGE) from None
        self.lang = "+".join(_resolve_model(name, installed) for name in lang.split("+"))

    def __call__(self, crops: Sequence[Tensor]) -> list[Reading]:
        """Read the most likely rendering of each `(C,h,w)` uint8 crop, then the others where confidence is low."""
        renderings = [render_pages(crop) for crop in crops]
        best = [Reading()] * len(crops)
        page_counts = [1] * len(crops)
        for _ in range(2):
            jobs = [(i, page) for i, pages in enumerate(renderings) for page in islice(pages, page_counts[i])]
            for (i, _), reading in zip(jobs, self._read_pages([page for _, page in jobs]), strict=True):
                if not best[i].text or reading.confidence > best[i].confidence + _MIN_RETRY_GAIN:
                    best[i] = reading
            page_counts = [sum(reading.confidence < limit for limit in _RETRY_CONFIDENCES) for reading in best]
        return best

    def _read_pages(self, pages: list[np.ndarray]) -> list[Reading]:
        if not pages:
            return []
        first, *others = map(Image.fromarray, pages)
        with tempfile.TemporaryDirectory() as directory:
            base = Path(directory, "lines")
            first.save(base.with_suffix(".tif"), save_all=True, append_images=others)
            _run_tesseract(base, self.lang)
            elements = ElementTree.parse(base.with_suffix(".hocr")).findall(".//*[@class='ocr_page']")
            texts = base.with_suffix(".txt").read_text("utf-8").split("\f")
        return [parse_page(element, text) for element, text in zip(elements, texts, strict=False)]


def _run_tesseract(base: Path, lang: str) -> None:
    """Read `base.tif` into `base.hocr` and `base.txt`."""
    # The exported wrappers return either one output or several with no configuration; they all call this function.
    from pytesseract.pytesseract import TesseractError, run_tesseract

    config = " ".join(["--psm 7", *(f"-c {name}={value}" for name, value in _VARIABLES.items())])  # One line a page.
    try:
        # Tesseract's threads make it eight times slower on single lines.
        run_tesseract(f"{base}.tif", str(base), "", lang, config, env={"OMP_THREAD_LIMIT": "1"})
    except TesseractError as error:
        raise RecognizerError(f"Tesseract failed: {error.message}") from error


def _resolve_model(name: str, installed: Sequence[str]) -> str:
    """Return a model's installed name. Upstream has `script/Latin` where Debian has `Latin`."""
    base_name = name.removeprefix("script/")
    for candidate in (name, base_name, f"script/{base_name}"):
        if candidate in installed:
            return candidate
    is_script = base_name[:1].isupper()
    package = "`apt-cache search tesseract-ocr-script` lists the packages"
    if not is_script:
        package = f"run `sudo apt-get install tesseract-ocr-{name.replace('_', '-')}`"
    raise RecognizerError(
        f"Tesseract has no model {name!r}, only {', '.join(installed)}. On Debian and Ubuntu, {package}; "
        "on macOS, run `brew install tesseract-lang`."
    )
