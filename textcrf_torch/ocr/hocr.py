"""From one line of Tesseract's hOCR output to a `Reading`."""

import re
import unicodedata
from typing import NamedTuple
from xml.etree.ElementTree import Element

from textcrf_torch.ocr.reading import Reading

_MIN_BAR_DESCENT = 0.12  # Line heights below the baseline.


class _Word(NamedTuple):
    text: str
    confidence: float
    characters: list[float]
    box: list[float]


def parse_page(page: Element, plain_text: str) -> Reading:
    """Return the text of a one-line page. Its confidence is the mean of its words', weighted by their length.

    Args:
        page: An `ocr_page` element, with character boxes.
        plain_text: The page's text output with `preserve_interword_spaces`. hOCR splits CJK text into words at
            positions where this has no space.
    """
    words = [word for element in page.iterfind(".//*[@class='ocrx_word']") if (word := _parse_word(element)).text]
    if not words:
        return Reading()
    line = page.find(".//*[@class='ocrx_word']/..")
    assert line is not None
    has_latin = any(re.search("[A-Za-z]", word.text) for word in words)
    text = ""
    characters: list[float] = []
    for index, word in enumerate(words):
        separator, _, plain_text = plain_text.partition(word.text)
        if text and (separator or not any(map(_is_wide, (text[-1], word.text[0])))):
            text += " "
            characters.append(1.0)
        is_letter = has_latin and "|" in word.text and not _is_vertical_bar(words, index, line)
        text += re.sub(r"(?<=[a-z])\|", "l", word.text).replace("|", "I") if is_letter else word.text
        characters += word.characters
    confidence = sum(word.confidence * len(word.text) for word in words) / sum(len(word.text) for word in words)
    return Reading(text, confidence, tuple(characters))


def _parse_word(element: Element) -> _Word:
    symbols = [
        (character, _get_property(symbol, "x_conf")[0] / 100)
        for symbol in element
        for character in (symbol.text or "").strip()
    ]
    return _Word(
        "".join(character for character, _ in symbols),
        _get_property(element, "x_wconf")[0] / 100,
        [confidence for _, confidence in symbols],
        _get_property(element, "bbox"),
    )


def _get_property(element: Element, name: str) -> list[float]:
    """Return the numbers of one property in an hOCR title, such as `bbox 1 2 3 4; x_wconf 96`."""
    match = re.search(rf"\b{name} ([^;]*)", element.attrib["title"])
    return [float(value) for value in match[1].split()] if match else []


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


def _is_vertical_bar(words: list[_Word], index: int, line: Element) -> bool:
    """Whether a word with `|` is a real bar. Tesseract reads a sans-serif I as one, but an I ends at the baseline."""
    word = words[index]
    if word.text != "|":
        return not any(map(str.isalpha, word.text))
    left, top, _, bottom = _get_property(line, "bbox")
    if word.box[1] < top or word.box[3] > bottom:  # Some word boxes are placeholders, taller than the line.
        return 0 < index < len(words) - 1 and not words[index + 1].text[0].islower()
    slope, offset = _get_property(line, "baseline") or (0, 0)
    return word.box[3] - (bottom + offset + slope * (word.box[0] - left)) > _MIN_BAR_DESCENT * (bottom - top)
