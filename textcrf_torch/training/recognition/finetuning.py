"""Adapting a trained recognizer to a few labeled crops."""

from pathlib import Path
from typing import NamedTuple

import torch

from textcrf_torch.ocr.recognizer import TextRecognizer
from textcrf_torch.training.recognition.data import RecognizerData
from textcrf_torch.training.recognition.evaluation import evaluate_recognizer
from textcrf_torch.training.recognition.module import RecognizerTraining
from textcrf_torch.training.trainer import fit_locally

_LEARNING_RATE = 1e-3
_BATCH_WIDTH = 4096


class RecognizerFinetuningResult(NamedTuple):
    recognizer: TextRecognizer
    before: dict[str, float]  # ``score_texts`` of the held-out crops
    after: dict[str, float]
    validation_count: int
    skipped_count: int  # Training crops with a character outside the alphabet.


def finetune_recognizer(
    labels: str | Path,
    weights: str = "default",
    device: torch.device | str = "cpu",
    validation: float = 0.2,
    steps: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> RecognizerFinetuningResult:
    """Fine-tune a recognizer, and score it before and after on held-out crops.

    Args:
        labels: a path for ``read_crops``.
        weights: ``"default"``, or a recognizer's weights file.
        validation: the fraction of crops that is held out.
        steps: the number of batches, each of about 30 words.
        progress: whether to show a progress bar on standard error.
    """
    data = RecognizerData(
        sources=[str(labels)], validation=validation, batch_width=_BATCH_WIDTH, steps=steps, seed=seed
    )
    crops, held_out = data.splits
    if not held_out:
        raise ValueError(f"Expected at least two crops and validation > 0, to hold one out; got {len(crops)} crops.")
    module = RecognizerTraining(weights=weights, learning_rate=_LEARNING_RATE, weight_decay=0)
    before = evaluate_recognizer(module.recognizer.to(device), held_out)
    fit_locally(module, data, torch.device(device), progress)
    recognizer = module.recognizer.to(device).eval()
    skipped_count = sum(recognizer.alphabet.encode_text(crop.text) is None for crop in crops)
    after = evaluate_recognizer(recognizer, held_out)
    return RecognizerFinetuningResult(recognizer, before, after, len(held_out), skipped_count)
