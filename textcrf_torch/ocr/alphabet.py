"""The recognizer's classes, and the conversion between them and text.

Homoglyphs share one class, so that the network is never asked to tell a Latin A from a Cyrillic one.
Decoding restores the script of each word from its unambiguous letters, and the width of punctuation from its context.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

BLANK = 0

# For each script: its homoglyphs, and the characters whose classes they take.
_HOMOGLYPHS = {
    "CYRILLIC": ("АВЕКМНОРСТХІЇЁаеорсухіїё", "ABEKMHOPCTXIÏËaeopcyxiïë"),
    "GREEK": ("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧΪΓΠΦοόκ", "ABEZHIKMNOPTYXÏГПФoóк"),
}
_VARIANTS = "‘’ʼ´‐‑−―⋯♫♬・şţŞŢ", "''''---—…♪♪·șțȘȚ"
_FOLDING = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # Full-width ASCII.
    **str.maketrans(*_VARIANTS),
    **{code: folded for pair in _HOMOGLYPHS.values() for code, folded in str.maketrans(*pair).items()},
}
_UNFOLDING = {script: str.maketrans(folded, original) for script, (original, folded) in _HOMOGLYPHS.items()}
_AMBIGUOUS = {character for _, folded in _HOMOGLYPHS.values() for character in folded}
_WORD = re.compile(r"[^\W\d_\u2e80-\ud7ff]+")
_HAN_OR_KANA = "[\u3040-\u30ff\u3400-\u9fff」』》”]"
_WIDE_PUNCTUATION = re.compile(f"(?<={_HAN_OR_KANA})[,!?:;)]+|[,!?;(](?={_HAN_OR_KANA})")
_KANA_DOT = re.compile("(?<=[\u3040-\u30ff])·|·(?=[\u3040-\u30ff])")
_ROMANIAN_LETTERS, _TURKISH_LETTERS = re.compile("[ăĂțȚîÎ]"), re.compile("[ıİğĞçÇöÖüÜ]")


def fold_text(text: str) -> str:
    """Replace each character by the representative of its class, and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_FOLDING).split())


def is_cjk(character: str) -> bool:
    """Return whether ``character`` is kana, Han or Hangul."""
    return "\u3040" <= character <= "\ud7ff"


class Alphabet:
    """Maps characters to classes: the CTC blank, then the alphabetic ``characters``, then the CJK ones."""

    def __init__(self, characters: Iterable[str]) -> None:
        # The network always has a CJK layer, so there is always one CJK class.
        folded = {" ", "一"} | set(fold_text(" ".join(characters)))
        self.characters = "".join(sorted(folded, key=lambda character: (is_cjk(character), character)))
        self.cjk_count = sum(map(is_cjk, self.characters))
        self.base_count = len(self.characters) + 1 - self.cjk_count
        self._classes = {character: index for index, character in enumerate(self.characters, 1)}

    def encode_text(self, text: str) -> list[int] | None:
        """Return the classes of ``text``, or ``None`` if it has a character outside the alphabet."""
        tokens = [self._classes.get(character, BLANK) for character in fold_text(text)]
        return None if BLANK in tokens else tokens


def restore_text(text: str) -> str:
    """Replace each representative in one line by the member of its class that the context implies."""
    return text if text.isascii() else _restore_variants(_restore_scripts(text))


def _count_scripts(text: str) -> Counter[str]:
    """Count the letters of ``text`` that belong to only one of the Latin, Cyrillic and Greek scripts."""
    scripts = (unicodedata.name(letter).split()[0] for letter in text if letter not in _AMBIGUOUS)
    return Counter(script for script in scripts if script in ("LATIN", *_HOMOGLYPHS))


def _restore_scripts(text: str) -> str:
    line_counts = _count_scripts(text)

    def restore_word(match: re.Match[str]) -> str:
        word = match[0]
        counts = _count_scripts(word) or line_counts
        script = max(counts, key=counts.__getitem__, default="LATIN")
        if script == "LATIN" and not word.isascii() and any("А" <= letter <= "я" for letter in word):
            script = "CYRILLIC"
        # A Greek symbol beside Latin letters, as in a formula, does not make them Greek.
        if script == "GREEK" and (line_counts["LATIN"] > line_counts["GREEK"] and _count_scripts(word).total() < 2):
            return word
        restored = word.translate(_UNFOLDING.get(script, {}))
        return word if re.search("[A-Za-z]", restored) and not _count_scripts(word) else restored

    return _WORD.sub(restore_word, text)


def _restore_variants(text: str) -> str:
    text = _WIDE_PUNCTUATION.sub(lambda match: "".join(chr(ord(mark) + 0xFEE0) for mark in match[0]), text)
    # Romanian writes a comma under s, and Turkish a cedilla.
    if len(_TURKISH_LETTERS.findall(text)) >= len(_ROMANIAN_LETTERS.findall(text)):
        text = text.replace("ș", "ş").replace("Ș", "Ş")
    return _KANA_DOT.sub("・", text)
