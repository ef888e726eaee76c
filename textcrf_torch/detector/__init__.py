"""The detector, which chains the stages, and its result."""

from textcrf_torch import candidates, crf, features, graphs, lines, ocr, potentials  # noqa: F401  (registers stages)
from textcrf_torch.detector.detections import Detections
from textcrf_torch.detector.detector import TextDetector
from textcrf_torch.detector.passes import Pass
from textcrf_torch.structures.stage import register_stage

__all__ = ["Detections", "Pass", "TextDetector"]

# The solvers are independent of the detector, so they do not subclass ``Stage``.
for _solver in (crf.BeliefPropagation, crf.GraphCut, crf.MeanField):
    register_stage(_solver)
