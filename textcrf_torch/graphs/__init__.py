"""Stages that build a ``Graph`` over ``Blocks``."""

from textcrf_torch.graphs.geometric import KnnGraph, NeighborhoodGraph
from textcrf_torch.graphs.sectors import SectorKnnGraph

__all__ = ["KnnGraph", "NeighborhoodGraph", "SectorKnnGraph"]
