"""Rescoring a strip's CJK characters with a language model, on its device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ocr.alphabet import BLANK
from textcrf_torch.ocr.decoding import StepPredictions, find_first_steps
from textcrf_torch.ocr.language_model import BOUNDARY, BigramModel
from textcrf_torch.ocr.network import STEPS_PER_TILE
from textcrf_torch.ocr.strips import StripLayout

_LANGUAGE_WEIGHT = 0.7


def rescore_steps(
    steps: StepPredictions, layout: StripLayout, code_points: Tensor, model: BigramModel, is_static: bool
) -> StepPredictions:
    """Choose among each CJK character's candidates, by one round of sum-product messages from its two neighbors.

    Args:
        code_points: of each class. That of the blank is ``BOUNDARY``.
        is_static: allot a row to every step instead of to every character, so that nothing synchronizes.
    """
    classes, probabilities = steps.classes.flatten(), steps.probabilities.flatten()
    step_index = torch.arange(len(classes), device=classes.device)
    token = find_first_steps(classes).cumsum(0) * (classes != BLANK)  # From 1 along the strip; 0 on blanks.
    row_count = 2 + (len(classes) if is_static else int(token.max()))
    peaks = probabilities.new_zeros(row_count).scatter_reduce_(0, token, probabilities, "amax")
    peak_steps = step_index.where((probabilities == peaks[token]) & (token > 0), -1)
    peak_step = torch.full_like(peaks, -1, dtype=torch.long).scatter_reduce_(0, token, peak_steps, "amax")
    candidates, prior = (field.flatten(0, 1)[peak_step] for field in (steps.candidates, steps.candidate_probabilities))
    line = layout.line[peak_step // STEPS_PER_TILE].where(peak_step >= 0, -1)
    symbols, is_joined = code_points[candidates].long(), (line[1:] == line[:-1])[:, None]

    def compute_factors(first: Tensor, second: Tensor) -> Tensor:
        return (_LANGUAGE_WEIGHT * model(first[:, :, None], second[:, None]).float()).exp()

    from_left = (prior[:-1, :, None] * compute_factors(symbols[:-1].where(is_joined, BOUNDARY), symbols[1:])).sum(1)
    from_right = (prior[1:, None] * compute_factors(symbols[:-1], symbols[1:].where(is_joined, BOUNDARY))).sum(2)
    posterior = prior * F.pad(from_left, (0, 0, 1, 0), value=1) * F.pad(from_right, (0, 0, 0, 1), value=1)
    best_posterior, best = posterior.max(1)
    # The candidates keep their total probability.
    gain = best_posterior / posterior.sum(1) * prior.sum(1) / prior[:, 0]
    is_cjk = steps.candidates[..., 0] != BLANK
    token = token.view_as(is_cjk)
    return steps._replace(
        classes=candidates.gather(1, best[:, None])[token, 0].where(is_cjk, steps.classes),
        probabilities=(steps.probabilities * gain[token]).clamp(max=1).where(is_cjk, steps.probabilities),
    )
