"""The text that is rendered: sentences, dictionary words, formatted numbers and random characters."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from textcrf_torch.ocr.alphabet import is_cjk
from textcrf_torch.ocr.scripts import UNSUPPORTED_SCRIPTS

_SYMBOLS = "¡¿«»°±×÷£€¥§©®™·•…–—“”„♪→←↑↓≤≥★"
_CJK_SYMBOLS = "、。々〇「」『』《》【】"
_ICONS = "".join(map(chr, range(0x1F330, 0x1F390))) + "".join(map(chr, range(0x2600, 0x2604))) + "☎☺✈✉✔❤■▲▶●◆"
_UNACCENTED_GREEK = str.maketrans("άέήίόύώΐΆΈΉΊΌΎΏ", "αεηιουωϊΑΕΗΙΟΥΩ")  # Greek in capitals has no accents.
_KANA = "".join(map(chr, [*range(0x3041, 0x3094), *range(0x30A1, 0x30F7)])) + "ー"
# The relative frequency of each file of sentences. Files that are not listed get 1.
_LANGUAGE_WEIGHTS = {"en": 17, "ru": 4, "el": 1.5, "vi": 1.5, "zh_hans": 9, "zh_hant": 6, "ja": 6, "ko": 5}
# Each language's common characters: the encoding of its national standard, and the range of their lead bytes.
_STANDARD_CHARACTERS = {
    "zh_hans": ("gb2312", range(0xB0, 0xD8)),
    "zh_hant": ("big5", range(0xA4, 0xC7)),
    "ja": ("euc_jp", range(0xB0, 0xD0)),
    "ko": ("euc_kr", range(0xB0, 0xC9)),
}
# In a template, 9 is a digit, A a capital, a a small letter, w a word, W a capitalized word and U a word in capitals.
_TEMPLATES = (
    "9|9|9|99|99|99|999|999|9999|2099|1999|99999|999999999|9.9|9.99|99.99|0.999|9,999|99,999|999.999,99|-9.9|+99|"
    "9:99|99:99|99:99:99|09:99.9|9:99 PM|9-9|99-99|9 - 9|9/9|99/99/2099|2099-09-99|99.99.2099|99%|9.9%|+9.99%|(99%)|"
    "$9|$99|$9.99|$9,999|£99|£9.99|€99|9,99€|¥999|#99|No.9|99°|99°C|9x9|9×99|9st|9nd|9th|9ST|9TH|99km|9.9m|99GB|"
    "(999) 999-9999|0999 999 999|1-800-999-9999|A|A|a|AA|AAA|AAAA|A9|A99|AA9|AA-99|AAA9|AA99 AAA|9A|A.A.|A&A|aA|AaA9|"
    "www.w.com|w.com|W.com|w.org|w.co.uk|http://w.net/w|https://www.w.com|w@w.com|@W|@w_w99|#WW|WW|w_w|w.pdf|w-w|W-W|"
    "W:|U:|W!|U!|W?|(w)|(W, 2099)|(U)|[9]|[99]|[W]|{w}|<w>|\"W\"|“W”|«W»|'w'|W's|W/W|w/w|W & W|U & U|W®|W™|©2099|W...|"
    "W…|• W|• W w|- W|– W|— W|* W|> W|W >|W »|9. W|9) W|a)|a=9|a = a + 9|a<0.09|a>9|a≤9|a≥9|±9.9|a(a)|w();|~99|w*|"
    "W → W|← W|↑9|↓9|★|§9|9÷9|a^9|C:\\W|`w`|W · W|♪ W w w ♪|♪ U U ♪|♪|♫ W w|¿W?|¡W!|„W“|Uα|U-β9|9μm|Δa|γ|λ = 9"
).split("|")


class TextSource(NamedTuple):
    """A long string from which lines are cut. A font is used for it only if it has nearly all of its characters."""

    text: str
    weight: float
    min_height: int = 9  # The smallest crop, in pixels, at which the text is legible.
    is_spaced: bool = True  # Lines start at words.
    is_labeled: bool = True
    is_vertical: bool = False
    script: int = 0  # 0, or 1 + an index in ``UNSUPPORTED_SCRIPTS``.


def _list_standard_characters(language: str) -> str:
    encoding, lead_bytes = _STANDARD_CHARACTERS[language]
    characters = []
    for lead in lead_bytes:
        for trail in range(0x40, 0xFF):
            with suppress(UnicodeDecodeError):
                characters.append(bytes([lead, trail]).decode(encoding))
    return "".join(character for character in characters if len(character) == 1 and is_cjk(character))


def read_sentences(directory: Path) -> dict[str, list[str]]:
    """Return the sentences of each ``LANGUAGE.txt`` in ``directory``, without invisible and combining characters."""
    invisible = re.compile("[\u00ad\u0300-\u036f\u115f\u200b-\u200f\u2060\u2e80-\u2fdf\U00010000-\U0010ffff]")
    texts = {path.stem: path.read_text("utf-8-sig") for path in sorted(directory.glob("*.txt"))}
    if not texts:
        raise FileNotFoundError(f"Expected files of sentences, such as en.txt, in {directory}.")
    return {
        language: [*filter(None, invisible.sub("", unicodedata.normalize("NFC", text)).splitlines())]
        for language, text in texts.items()
    }


def list_characters(sources: Iterable[TextSource]) -> str:
    """Return the characters of the labeled ``sources``."""
    return "".join(sorted(set().union(*(source.text for source in sources if source.is_labeled))))


def _expand_templates(words: Sequence[str], count: int, random: Random) -> list[str]:
    fillers = {
        "9": lambda: random.choice(string.digits),
        "A": lambda: random.choice(string.ascii_uppercase),
        "a": lambda: random.choice(string.ascii_lowercase),
        "w": lambda: random.choice(words).lower(),
        "W": lambda: random.choice(words).capitalize(),
        "U": lambda: random.choice(words).upper(),
    }
    placeholder = re.compile("www|[9AawWU]")
    templates = random.choices([*_TEMPLATES, "W | W"], k=count)
    return [placeholder.sub(lambda match: fillers.get(match[0], lambda: match[0])(), item) for item in templates]


def _join_random_words(letters: Sequence[str], count: int, random: Random, max_length: int = 9) -> str:
    return " ".join("".join(random.choices(letters, k=random.randint(1, max_length))) for _ in range(count))


def _build_alphabetic_sources(sentences: list[str], weight: float, size: int, random: Random) -> list[TextSource]:
    text = " ".join(sentences)
    words = text.split()
    shuffled = " ".join(random.choices(words, k=size))
    letters = sorted(set(filter(str.isalpha, text)))
    letters += [letter.upper() for letter in letters if len(letter.upper()) == 1]
    return [
        TextSource(text, 0.52 * weight),
        TextSource(shuffled.replace("ΐ", "ϊ").title(), 0.15 * weight),
        TextSource(f"{text} {shuffled}".translate(_UNACCENTED_GREEK).upper(), 0.27 * weight),
        TextSource(_join_random_words(letters, size // 4, random), 0.06 * weight, min_height=12),
    ]


def _build_cjk_sources(
    language: str, sentences: list[str], weight: float, tokens: Sequence[str], size: int, random: Random
) -> list[TextSource]:
    counts = Counter(filter(is_cjk, "".join(sentences)))
    characters = sorted({*counts, *_list_standard_characters(language), *(_KANA if language == "ja" else "")})
    is_korean = language == "ko"
    date_units = "년월일" if is_korean else "年月日"

    def vary_sentence(sentence: str) -> str:
        """Imitate subtitles and titles, which often have no punctuation, and mix in Latin words and numbers."""
        if random.random() < 0.5:
            sentence = re.sub("[，。、.]", " ", sentence).strip()
        draw = random.random()
        index = random.randint(0, len(sentence))
        if draw < 0.16:
            number = f"{random.randint(1, 2030)}{random.choice(date_units)}"
            sentence = sentence[:index] + (random.choice(tokens) if draw < 0.12 else number) + sentence[index:]
        elif draw < 0.22:
            opening, closing = tuple(random.choice(["「」", "『』", "《》", "【】", "（）", "“”", "♪♪", "- ", "··"]))
            sentence = f"{sentence[:index]}{opening}{sentence[index:]}{closing}"
        is_open = is_korean or sentence[-1:].isalnum()
        return sentence + (" " if is_open and random.random() < 0.7 + is_korean else "")

    text = " ".join("".join(map(vary_sentence, random.choices(sentences, k=size // 2))).split())
    # A flattened distribution covers rare characters and stops the network from relying on context alone.
    weights = [(counts[character] + 3) ** 0.3 for character in characters]
    weights += [sum(weights) * (0.15 if is_korean else 0.02)]
    scrambled = " ".join("".join(random.choices([*characters, " "], weights, k=8 * size)).split())
    min_height = 12 if is_korean else 14
    sources = [
        TextSource(text, weight, min_height, is_korean),
        TextSource(scrambled, 0.5 * weight, min_height + 3, is_korean),
        TextSource(re.sub(r"\W|[A-Za-z]", "", text), 0.1 * weight, min_height, False, is_vertical=True),
    ]
    if language == "ja":
        kana = _join_random_words([*_KANA, *_CJK_SYMBOLS, "・"], size // 4, random, 14)
        sources.append(TextSource(kana, 0.1 * weight, min_height, False))
    return sources


def _build_unsupported_text(letters: range, count: int, random: Random) -> str:
    """Return pseudo-words that look like the script without shaping, in visual order."""
    names = {chr(code): name for code in letters if (name := unicodedata.name(chr(code), ""))}
    forms = {
        form: [letter for letter, name in names.items() if name.endswith(f"{form} FORM")]
        for form in ("FINAL", "MEDIAL", "INITIAL", "ISOLATED")
    }
    marks = [letter for letter in names if unicodedata.category(letter).startswith("M")]
    bases = [letter for letter in names if unicodedata.category(letter).startswith("L")]

    def build_word() -> str:
        if forms["MEDIAL"]:
            medials = random.choices(forms["MEDIAL"], k=random.randint(0, 4))
            joined = [random.choice(forms["FINAL"]), *medials, random.choice(forms["INITIAL"])]
            return "".join(joined + random.choices(forms["ISOLATED"], k=random.randint(0, 1)))
        syllables = random.choices(bases, k=random.randint(2, 7))
        return "".join(base + (random.choice(marks) if marks and random.random() < 0.5 else "") for base in syllables)

    return " ".join(build_word() for _ in range(count))


def build_sources(sentences: dict[str, list[str]], words: Sequence[str], size: int, seed: int) -> list[TextSource]:
    """Return every kind of training text.

    Args:
        sentences: by language, as ``read_sentences`` returns them.
        words: an English word list, for vocabulary that the sentences lack. It may be empty.
        size: about how many words each generated source has.
    """
    random = Random(seed)
    common_words = re.findall("[A-Za-z]+", " ".join(sentences.get("en") or next(iter(sentences.values())))) or ["a"]
    words = [word for word in words if word.isalpha()] or common_words
    vocabulary = random.choices(words, k=3 * size) + random.choices(common_words, k=size)
    random.shuffle(vocabulary)
    tokens = _expand_templates(vocabulary, 3 * size, random)
    plain_tokens = [token for token in tokens if token.isascii()]
    mixed = [*vocabulary[:size], *plain_tokens[:size]]
    random.shuffle(mixed)
    ascii_characters = [*string.ascii_letters * 2, *string.digits * 4, *string.punctuation]
    sources = [
        TextSource(" ".join(vocabulary), 4),
        TextSource(" ".join(vocabulary).title(), 4),
        TextSource(" ".join(vocabulary).upper(), 5),
        TextSource(" ".join(plain_tokens), 5),
        TextSource(" ".join(tokens), 3),
        TextSource(" ".join(mixed), 4),
        TextSource(_join_random_words(ascii_characters, size, random), 1.5, min_height=11),
        TextSource(_join_random_words(string.ascii_uppercase + string.digits, size, random, 6), 1.5, min_height=10),
        TextSource(_join_random_words([*_SYMBOLS, *"‘’", *string.ascii_letters], size // 4, random), 0.3, 12),
        TextSource(" ".join(vocabulary[:size]).upper(), 0.3, is_vertical=True),
        TextSource(_join_random_words(_ICONS, size // 16, random, 3), 0.7, is_labeled=False),
    ]
    for language, items in sentences.items():
        weight = _LANGUAGE_WEIGHTS.get(language, 1)
        if language in _STANDARD_CHARACTERS:
            sources += _build_cjk_sources(language, items, weight, plain_tokens, size, random)
        else:
            sources += _build_alphabetic_sources(items, weight, size // 2, random)
    for index, (name, script) in enumerate(UNSUPPORTED_SCRIPTS.items(), 1):
        weight = {"Arabic": 1.0, "Thai": 0.4, "Devanagari": 0.4}.get(name, 0.17)
        text = _build_unsupported_text(script.letters, size // 16, random)
        sources.append(TextSource(text, weight, min_height=12, is_labeled=False, script=index))
    return sources
