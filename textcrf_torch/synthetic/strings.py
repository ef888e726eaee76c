"""Pseudo-words with the letter statistics and punctuation of real captions, signs and slides."""

from random import Random
from string import ascii_letters, ascii_uppercase, digits
from typing import NamedTuple


class Script(NamedTuple):
    """The sampling weight of a script, and the parts of its syllables. Repeated entries are more frequent."""

    weight: float
    onsets: list[str]
    endings: list[str]


def _list_range(first: str, last: str) -> list[str]:
    return [chr(code) for code in range(ord(first), ord(last) + 1)]


def _list_common_characters(encoding: str, row_count: int) -> list[str]:
    """Return the common characters, which GB 2312 and KS X 1001 both list from row 0xB0 on."""
    return [bytes([0xB0 + row, cell]).decode(encoding) for row in range(row_count) for cell in range(0xA1, 0xFF)]


SCRIPTS = {
    "latin": Script(
        56,
        ["", "", "", "", *"bbccddffgghhjklllmmnnnppqrrrsssttttvwwxyz", "th", "th", "st", "ch", "sh", "pr", "tr", "fl"],
        [
            *"aaaeeeeiiiooouy",
            "er",
            "in",
            "on",
            "an",
            "es",
            "al",
            "ou",
            "it",
            "ed",
            "ing",
            "or",
            "ill",
            "is",
            "ea",
            "é",
            "ü",
        ],
    ),
    "vietnamese": Script(
        2.5, [*"bcdđghklmnrstvx", "ng", "nh", "th", "tr", "ch"], [*"àáảãạêếệôốộơớưừịùú", "ông", "ười", "iệt", "ăn"]
    ),
    "hebrew": Script(1, _list_range("א", "ת"), ["", "", "", *"וי"]),
    "han": Script(
        17, [*_list_common_characters("gb2312", 39), *"一二三十人大小中了的是不上下我你国日月工川口" * 50], [""]
    ),
    "kana": Script(4, [*_list_range("あ", "ん"), *_list_range("ア", "ン"), *"日本語時間東京駅前年新ー" * 4], [""]),
    "cyrillic": Script(5, list("бввгджзккллмннпррссттфхцчшщ"), [*"ааееииоооуыюя", "ой", "ть", "ен", "ов"]),
    "greek": Script(1.5, list("βγδζθκλμνξπρστφχψ"), [*"αεηιουωάέίό", "ος"]),
    "arabic": Script(3.5, list("ببتتثجحخددذررزسشصضطعغففقكلللممننهه"), ["", "", "", *"ااوي"]),
    "devanagari": Script(2, _list_range("क", "ह"), ["", "", *"ाािीुूेैों", "्र"]),
    "malayalam": Script(2.5, _list_range("ക", "ന") + _list_range("പ", "ഹ"), ["", "", *"ാിീുൂെേോം്", "്ത"]),
    "tamil": Script(1, list("கஙசஞடணதநபமயரலவழளறன"), ["", "", *"ாிீுூெேை்"]),
    "bengali": Script(1, _list_range("ক", "ন") + _list_range("প", "র"), ["", "", *"ািীুেো", "্র"]),
    "thai": Script(1.5, list("กขคงจชดตถทนบปผพมยรลวสหอ"), ["", "", *"าาะิีุู่้ำ"]),
    "hangul": Script(3, _list_common_characters("euc_kr", 25), [""]),
}
CJK_SCRIPTS = ("han", "kana", "hangul")
# These scripts join or reorder their letters, so they need a shaping engine and cannot be letter-spaced.
SHAPED_SCRIPTS = ("arabic", "devanagari", "malayalam", "tamil", "bengali", "thai", "hebrew")

_SHORT_WORDS = ("the", "of", "to", "and", "a", "in", "is", "it", "I", "you", "for", "on", "we", "I'll", "at", "if", "&")
# Placeholders: '#' is a digit, '@' an uppercase letter, '~' a letter and '*' a word.
_NUMBERS = ("#", "#", "##", "##", "###", "20##", "#.#", "0.##", "##%", "#,###", "-#", "#/##", "+#.##", "1#", "(#)")
_TOKENS = (
    *("##:##", "#:## PM", "0#:##:##", "#-#", "# : #", "$#.99", "€##", "£#,###", "##/##/20##", "###-####", "##°C"),
    *("www.*.com", "*.org/*", "@@@", "@@", "@##", "@@ ####", "@", "@", "~", "No. ##", "[##]", "© 20## *"),
)
_FORMULAS = (
    *("~ = ~ + #", "~(~) = #~² - ~", "@(~|~) < 0.#", "~ = (~ - ~)/#", "@ = log ~(~, ~)", "# × ## = ###"),
    *("~ᵢ = ∑ ~ⱼ ~ᵢⱼ + λ", "θ ← θ − α∇@(θ)", "~ ∈ @ⁿ, ~ ≤ #", "@ = {~₁, ~₂, …, ~ₙ}", "|~ − μ| / σ ≈ #.##"),
)


def _fill_template(rng: Random, template: str) -> str:
    pools = {"#": digits, "@": ascii_uppercase, "~": ascii_letters}
    return "".join(generate_word(rng, "latin") if c == "*" else rng.choice(pools.get(c, c)) for c in template)


def generate_number(rng: Random) -> str:
    """Return a short number."""
    return _fill_template(rng, rng.choice(_NUMBERS))


def generate_token(rng: Random) -> str:
    """Return a number, clock, score, price, address, code or single letter."""
    return _fill_template(rng, rng.choice(_NUMBERS + _TOKENS))


def generate_formula(rng: Random) -> str:
    """Return a one-line equation."""
    return _fill_template(rng, rng.choice(_FORMULAS))


def generate_word(rng: Random, script: str) -> str:
    """Return a word of one to five syllables."""
    _, onsets, endings = SCRIPTS[script]
    syllable_count = 1 if script == "vietnamese" else rng.choice((1, 1, 2, 2, 2, 3, 4)) + (script in SHAPED_SCRIPTS)
    return "".join(rng.choice(onsets) + rng.choice(endings) for _ in range(syllable_count))


def generate_phrase(rng: Random, script: str, word_count: int) -> str:
    """Return lowercase words with some numbers and punctuation."""
    unspaced = script in ("han", "kana")
    parts = []
    for index in range(word_count):
        if word_count > 1 and rng.random() < 0.04:
            part = generate_number(rng)
        elif word_count > 2 and script == "latin" and rng.random() < 0.3:
            part = rng.choice(_SHORT_WORDS)
        else:
            part = generate_word(rng, script)
        if word_count > 2 and rng.random() < (0.35 if index == word_count - 1 else 0.07):
            part += rng.choice("，，。、！？：" if unspaced else ",,,...:!?-")
        elif word_count > 2 and rng.random() < 0.02:
            part = rng.choice(("({})", '"{}"')).format(part)
        parts.append(part)
    return ("" if unspaced else " ").join(parts)
