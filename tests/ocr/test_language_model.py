"""The bigram model against its formula, and rescoring against enumeration."""

import itertools
import math

import pytest
import torch

from textcrf_torch.ocr.decoding import StepPredictions, decode_steps
from textcrf_torch.ocr.language_model import BOUNDARY, BigramModel
from textcrf_torch.ocr.rescoring import rescore_steps
from textcrf_torch.ocr.strips import pack_lines
from textcrf_torch.training.recognition.language_models import main

CHARACTERS = "\0a土士地兵"
CODE_POINTS = torch.tensor([*map(ord, CHARACTERS)])
SENTENCES = ["土地"] * 30 + ["士兵"] * 20 + ["abc"]


def score_pair(model, first, second):
    return float(model(*(torch.tensor(ord(c) if c > "z" else BOUNDARY) for c in (first, second))))


def decode_lines(lines, model):
    """Each line is a list of characters, and each character maps two candidates to their probabilities."""
    layout = pack_lines(torch.tensor([len(line) for line in lines]))
    classes = torch.zeros(len(layout.mask), 2, dtype=torch.long)
    candidates, priors = torch.zeros(len(classes), 2, 2, dtype=torch.long), torch.ones(len(classes), 2, 2)
    for first_tile, line in zip(layout.first_tiles.tolist(), lines, strict=True):
        for tile, character in enumerate(line, first_tile):
            indices = torch.tensor([*map(CHARACTERS.index, character)])
            classes[tile, 0] = indices[0]
            if len(character) > 1:
                candidates[tile, 0], priors[tile, 0] = indices, torch.tensor([*character.values()])
    steps = StepPredictions(
        classes, priors[..., 0], candidates, priors, candidates, priors, torch.zeros(len(classes), 4)
    )
    compact, static = (rescore_steps(steps, layout, CODE_POINTS, model, is_static) for is_static in (False, True))
    torch.testing.assert_close(compact, static)
    decoded = decode_steps(compact, layout, None)
    return ["".join(CHARACTERS[token] for token in row if token) for row in decoded.tokens], decoded.probabilities


def test_scores_are_smoothed_pointwise_mutual_information(tmp_path):
    (tmp_path / "zh.txt").write_text("\n".join(SENTENCES), "utf-8")
    main([str(tmp_path), str(tmp_path)])
    model = BigramModel.pretrained(tmp_path / "bigrams.safetensors")
    unigram = (30 + 3) / 150
    assert score_pair(model, "土", "地") == pytest.approx(math.log((30 + 6 * unigram) / (30 + 6) / unigram), abs=0.01)
    assert score_pair(model, "土", "兵") == pytest.approx(math.log(6 / (30 + 6)), abs=0.01)
    assert score_pair(model, "힣", "地") == 0


def test_posteriors_of_two_characters_equal_enumeration():
    model, line = BigramModel.from_sentences(SENTENCES), [{"土": 0.6, "士": 0.4}, {"兵": 0.9, "地": 0.1}]
    [text], probabilities = decode_lines([line], model)
    assert text == "士兵"

    def compute_weight(first, second):
        return (
            line[0][first]
            * line[1][second]
            * math.exp(0.7 * (score_pair(model, " ", first) + score_pair(model, first, second)))
        )

    total = sum(itertools.starmap(compute_weight, itertools.product(*line)))
    assert probabilities[0, 0] == pytest.approx(sum(compute_weight("士", second) for second in line[1]) / total)


def test_context_stays_within_a_line_and_spares_confident_characters():
    model, doubtful, certain = BigramModel.from_sentences(SENTENCES), {"土": 0.6, "士": 0.4}, {"兵": 0.999, "地": 0.001}
    lines = [[doubtful], [certain], [doubtful, {"a": 1}, certain], [{"土": 0.999, "士": 0.001}, certain]]
    texts, probabilities = decode_lines(lines, model)
    assert texts == ["土", "兵", "土a兵", "土兵"]
    for line, row in zip(lines, probabilities, strict=True):
        torch.testing.assert_close(decode_lines([line], model)[1][0], row[: len(line)])


@pytest.mark.parametrize(("first", "likely", "unlikely"), [("已", "经", "径"), ("で", "す", "寸"), ("니", "다", "댜")])
def test_the_bundled_model_prefers_common_words(first, likely, unlikely):
    model = BigramModel.pretrained()
    assert score_pair(model, first, likely) > score_pair(model, first, unlikely) + 2
