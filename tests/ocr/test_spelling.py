"""The lexicon against a set of strings, and spelling correction against enumeration of the edits."""

import math
import random

import pytest
import torch

from textcrf_torch.ocr.decoding import StepPredictions, decode_steps
from textcrf_torch.ocr.lexicon import BASE, SEPARATOR, Lexicon, get_symbol, to_int64
from textcrf_torch.ocr.spelling import correct_spelling
from textcrf_torch.ocr.strips import pack_lines
from textcrf_torch.training.recognition.language_models import main

CHARACTERS = "_ abcdeA07,"  # The first is the blank.
SYMBOLS = torch.tensor([SEPARATOR, *map(get_symbol, CHARACTERS[1:])])


def contains_word(lexicon, word):
    return bool(lexicon(torch.tensor(to_int64(sum(get_symbol(c) * BASE**rank for rank, c in enumerate(word))))))


def correct_lines(lines, lexicon):
    """Each line is a list of steps, and each step is a class, its alternative and that alternative's odds."""
    layout = pack_lines(torch.tensor([(len(line) + 1) // 2 for line in lines]))
    rows = [(0, 0, 0.0)] * (2 * len(layout.mask))
    for first_tile, line in zip(layout.first_tiles.tolist(), lines, strict=True):
        for step, (character, alternative, odds) in enumerate(line, 2 * first_tile):
            rows[step] = CHARACTERS.index(character), CHARACTERS.index(alternative), odds
    classes, alternatives, odds = (torch.tensor(column).view(-1, 2, 1) for column in zip(*rows, strict=True))
    attributes = torch.zeros(len(classes), 4)
    steps = StepPredictions(classes[..., 0], 1 / (1 + odds[..., 0]), None, None, alternatives, odds, attributes)
    return decode_steps(correct_spelling(steps, layout, SYMBOLS, lexicon), layout, None)


def decode_lines(lines, lexicon):
    return ["".join(CHARACTERS[token] for token in row if token) for row in correct_lines(lines, lexicon).tokens]


def choose_word(steps, words):
    """Return the text of one word's ``steps`` after the best edit, by trying each."""
    characters = [character for character, _, _ in steps]
    text = "".join(characters).replace("_", "")
    factor = math.exp(min(0.8 * (len(text) - 1), 4))
    hypotheses = [(1, text)]
    for index, (_, alternative, odds) in enumerate(steps):
        edited = "".join([*characters[:index], alternative, *characters[index + 1 :]]).replace("_", "")
        neighbors = characters[max(index - 1, 0) : index + 2]
        if text not in words and edited in words and (alternative == "_" or alternative not in neighbors):
            hypotheses.append((odds * factor, edited))
    return max(hypotheses)[1]


def test_correction_matches_enumeration():
    rng = random.Random(0)
    words = {"".join(rng.choices("abcde", k=rng.randint(1, 6))) for _ in range(1500)}

    def sample_word():
        steps = "_" + "_".join(rng.choices("abcde", k=rng.randint(1, 6))) + "_"
        return [(c, rng.choice("_abcde, ".replace(c, "")), rng.random() ** 3) for c in steps]

    lines = [[sample_word() for _ in range(rng.randint(1, 3))] for _ in range(200)]
    expected = [" ".join(choose_word(word, words) for word in line) for line in lines]
    steps = [[step for word in line for step in (*word, (" ", "a", 0.9))][:-1] for line in lines]
    assert decode_lines(steps, Lexicon.from_texts(words)) == expected
    assert 30 < sum(a != b for a, b in zip(expected, decode_lines(steps, Lexicon.from_texts([])), strict=True)) < 190


@pytest.mark.parametrize(
    ("text", "index", "alternative", "odds", "expected"),
    [
        ("deccade", slice(2, 4), "b", 0.2, "debade"),  # One character on two steps.
        ("deccade", slice(2, 4), "b", 0.001, "decade"),
        ("Abed", slice(3, 4), "c", 0.9, "Abed"),
        ("70a7", slice(2, 3), "_", 0.3, "707"),
        ("a_" * 40 + "b", slice(80, 81), "c", 0.9, "a" * 40 + "b"),
    ],
)
def test_only_a_doubtful_word_outside_the_lexicon_changes(text, index, alternative, odds, expected):
    steps = [(character, "_", 0.0) for character in text]
    steps[index] = [(character, alternative, odds) for character in text[index]]
    assert decode_lines([steps], Lexicon.from_texts(["debade abed abec"])) == [expected]


@pytest.mark.parametrize(
    ("words", "expected"), [("", 1 / 1.5), ("abed abec", 1 / 1.5), ("abed", 1 / (1 + 0.5 / math.exp(0.8 * 3 / 2)))]
)
def test_a_known_word_gains_confidence_unless_its_alternative_is_a_word_too(words, expected):
    steps = [("a", "_", 0.0), ("b", "_", 0.0), ("e", "_", 0.0), ("d", "c", 0.5)]
    assert correct_lines([steps], Lexicon.from_texts([words])).probabilities[0, 3] == pytest.approx(expected)


def test_a_built_lexicon_ignores_case_homoglyphs_and_punctuation(tmp_path):
    (tmp_path / "ru.txt").write_text("Ветер, дуй!", "utf-8")
    (tmp_path / "words").write_text("harbor's\nΓάτα", "utf-8")
    main([str(tmp_path), str(tmp_path), "--words", str(tmp_path / "words")])
    lexicon = Lexicon.pretrained(tmp_path / "lexicon.safetensors")
    assert all(contains_word(lexicon, word) for word in ("ветер", "BETEP", "ДУЙ", "Harbor", "γάτα", "2027"))
    assert not any(contains_word(lexicon, word) for word in ("вете", "harbors", "robrah", "2o27"))


def test_the_bundled_lexicon_seldom_contains_a_random_string():
    rng, lexicon = random.Random(0), Lexicon.pretrained()
    assert all(contains_word(lexicon, word) for word in ("lighthouse", "también", "человек", "nicht"))
    assert sum(contains_word(lexicon, rng.choices("abcdefghijklmnop", k=9)) for _ in range(1000)) < 15
