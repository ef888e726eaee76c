"""Stages that add features to ``Blocks``, or select a subset of them."""

from textcrf_torch.features.backbone import BackboneFeatures
from textcrf_torch.features.context import CandidateFilter, ContextNetwork
from textcrf_torch.features.glyphs import AspectRatioFilter, GlyphFeatures, IsolatedComponentFilter
from textcrf_torch.features.patches import PatchEmbedding
from textcrf_torch.features.shape import ShapeFeatures
from textcrf_torch.features.texture import BoxFeatures, CornerFeatures, GaborFeatures

__all__ = [
    "AspectRatioFilter",
    "BackboneFeatures",
    "BoxFeatures",
    "CandidateFilter",
    "ContextNetwork",
    "CornerFeatures",
    "GaborFeatures",
    "GlyphFeatures",
    "IsolatedComponentFilter",
    "PatchEmbedding",
    "ShapeFeatures",
]
