"""Nearest neighbors on every side of a block."""

from textcrf_torch.structures import Blocks, Graph, Stage, setting


class SectorKnnGraph(Stage):
    """Connect each block to its nearest blocks of similar size in five sectors: overlapping, left, right, above, below.

    Plain nearest neighbors would all be holes and copies from other levels, and would never include the next word.
    """

    k: int = setting("The number of neighbors per sector.", default=2, low=1, high=16)
    search_radius: int = setting("The maximum gap to a neighbor, in block sizes.", default=3, low=0, high=32)

    def forward(self, blocks: Blocks) -> Graph:
        return Graph.from_sector_search(blocks, self.k, self.search_radius)
