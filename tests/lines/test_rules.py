"""The papers' grouping rules and overlap resolution."""

import torch

from tests.structures.helpers import BLACK, init_stage, make_blocks
from textcrf_torch.graphs import NeighborhoodGraph
from textcrf_torch.lines import ChainGrouper, ExtensionGrouper, OccupancyNms
from textcrf_torch.ops import Column
from textcrf_torch.structures import Field


def group_blocks(grouper, blocks):
    block_count = len(blocks.boxes)
    field = Field(blocks, init_stage(NeighborhoodGraph())(blocks), torch.zeros(block_count, 2), None, None, None)
    return init_stage(grouper)(field, torch.ones(block_count))


def list_boxes(lines):
    quads = lines.boxes.quads[lines.rows.valid]
    return sorted(torch.cat([quads.amin(1), quads.amax(1)], 1).tolist())


def test_extension_defaults_follow_the_paper():
    # The third box is 6 pixels lower, and the last is more than a height away.
    blocks = make_blocks([(10, 20, 20, 40), (35, 22, 45, 42), (55, 28, 65, 48), (90, 28, 100, 48)])
    expected = [[10, 20, 45, 42], [55, 28, 65, 48], [90, 28, 100, 48]]
    assert list_boxes(group_blocks(ExtensionGrouper(), blocks)) == expected
    relaxed = ExtensionGrouper(baseline_tolerance_pixels=0, baseline_tolerance=0.5)
    assert list_boxes(group_blocks(relaxed, blocks)) == [[10, 20, 65, 48], [90, 28, 100, 48]]
    assert len(list_boxes(group_blocks(ExtensionGrouper(), make_blocks([(10, 20, 20, 40), (25, 26, 35, 40)])))) == 2


def test_chain_requires_similar_heights_and_two_blocks():
    blocks = make_blocks([(10, 20, 20, 50), (25, 30, 35, 50), (38, 41, 47, 50), (200, 20, 210, 50)])
    assert list_boxes(group_blocks(ChainGrouper(), blocks)) == [[10, 20, 35, 50]]


def test_chain_splits_at_spaces_only_with_split_gap():
    blocks = make_blocks([(x, 20, x + 10, 50) for x in (10, 22, 34, 60, 72)])
    assert list_boxes(group_blocks(ChainGrouper(), blocks)) == [[10, 20, 82, 50]]
    assert list_boxes(group_blocks(ChainGrouper(split_gap=0.17), blocks)) == [[10, 20, 44, 50], [60, 20, 82, 50]]


def test_occupancy_nms_ranks_by_score_then_occupancy():
    aligned, staggered = [(10, 20, 16, 50), (30, 20, 36, 50)], [(20, 20, 26, 38), (37, 28, 42, 50)]
    lines = group_blocks(ChainGrouper(), make_blocks(aligned + staggered, [BLACK] * 2))
    assert list_boxes(OccupancyNms()(lines)) == [[10, 20, 36, 50]]
    is_dark = lines.blocks.table[:, Column.SIGN] < 0
    scores = torch.full((2,), 0.99).index_fill(0, lines.line_index[is_dark], 0.3)
    assert list_boxes(OccupancyNms()(lines._replace(scores=scores))) == [[20, 20, 42, 50]]
