"""Stages that compute the energies of a ``Field`` from ``Blocks`` and their ``Graph``."""

from textcrf_torch.nn.svm import LinearScorer, RbfScorer
from textcrf_torch.potentials.geometric import GeometricPotentials
from textcrf_torch.potentials.gnn import GnnPotentials
from textcrf_torch.potentials.mixtures import MixturePotentials
from textcrf_torch.potentials.svm import SvmPotentials

__all__ = ["GeometricPotentials", "GnnPotentials", "LinearScorer", "MixturePotentials", "RbfScorer", "SvmPotentials"]
