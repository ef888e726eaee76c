"""Fitting a recognizer's confidences to held-out crops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from textcrf_torch.nn.optimization import minimize_loss
from textcrf_torch.ocr.alphabet import fold_text
from textcrf_torch.ocr.recognizer import TextRecognizer, compute_line_features
from textcrf_torch.training.recognition.crops import LabeledCrop

_PRIOR_WEIGHT = 3.0  # Holds the parameters near their present values when the crops are few.


def _fit_logistic_regression(features: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    """Minimize the log loss plus a Gaussian penalty around ``prior``. The first weight stays positive."""
    features, labels, prior = features.double(), labels.double(), prior.double().cpu()

    def compute_weights(change: Tensor) -> Tensor:
        return torch.cat([prior[:1] * change[:1].exp(), prior[1:] + change[1:]])

    def compute_loss(change: Tensor) -> Tensor:
        log_loss = F.binary_cross_entropy_with_logits(features @ compute_weights(change), labels, reduction="sum")
        return log_loss + _PRIOR_WEIGHT * change.square().sum() / 2

    return compute_weights(*minimize_loss(compute_loss, [torch.zeros_like(prior)]))


@torch.no_grad()
def calibrate_recognizer(recognizer: TextRecognizer, crops: Sequence[LabeledCrop]) -> None:
    """Fit the line and the character calibration of ``recognizer`` in place.

    Spaces are not compared, because transcriptions disagree about them.
    """
    priors = recognizer.line_calibration.clone(), recognizer.token_calibration.clone()
    for parameters in (recognizer.line_calibration, recognizer.token_calibration):
        parameters.zero_()[0] = 1  # The identity, which exposes the raw probabilities.
    lines, characters = [], []
    for crop, reading in zip(crops, recognizer([crop.trim_margin() for crop in crops]), strict=True):
        scores = [score for letter, score in zip(reading.text, reading.characters, strict=True) if letter != " "]
        actual, expected = (fold_text(text).replace(" ", "") for text in (reading.text, crop.text))
        if scores:
            errors = {edit.src_pos for edit in Levenshtein.editops(actual, expected) if edit.tag != "insert"}
            characters += [(score, index not in errors) for index, score in enumerate(scores)]
            lines.append((reading.confidence, len(reading.text), actual == expected))
    confidences, lengths, line_labels = torch.tensor(lines).view(-1, 3).unbind(1)
    probabilities, character_labels = torch.tensor(characters).view(-1, 2).unbind(1)
    line_features = compute_line_features(confidences.log(), lengths)
    character_features = F.pad(probabilities.logit(1e-6)[:, None], (0, 1), value=1.0)
    recognizer.line_calibration.copy_(_fit_logistic_regression(line_features, line_labels, priors[0]))
    recognizer.token_calibration.copy_(_fit_logistic_regression(character_features, character_labels, priors[1]))
