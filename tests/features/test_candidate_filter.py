"""The candidate filter reads a named field, whatever the order of the feature stages."""

import pytest
import torch

from tests.structures.helpers import init_stage
from textcrf_torch.candidates import Niblack
from textcrf_torch.features import CandidateFilter, ContextNetwork, PatchEmbedding, ShapeFeatures


@torch.no_grad()
def test_patch_embedding_does_not_change_the_selection(captioned):
    torch.manual_seed(0)
    blocks = ShapeFeatures()(Niblack()(captioned[0]))
    with pytest.raises(ValueError, match="ContextNetwork"):
        CandidateFilter()(blocks)
    blocks = init_stage(ContextNetwork(), blocks.features.shape[1])(blocks)
    threshold = float(blocks.logits.median())
    selected = CandidateFilter(logit_threshold=threshold)(init_stage(PatchEmbedding())(blocks))
    assert selected.origin.tolist() == (blocks.logits > threshold).nonzero()[:, 0].tolist() != []
