"""The interface of each kind of stage. A stage implements one by subclassing ``Stage`` and defining ``forward``."""

from typing import Any, Protocol

from torch import Tensor

from textcrf_torch.structures.blocks import Blocks
from textcrf_torch.structures.graph import Field, Graph
from textcrf_torch.structures.lines import Lines


class _StageProtocol(Protocol):
    def setup(self, in_channels: int) -> int: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class CandidateStage(_StageProtocol, Protocol):
    def forward(self, frames: Tensor, capacity_scale: float = 1) -> Blocks:
        """Extract the connected components of uint8 ``frames (B,1|3,H,W)``."""


class FeatureStage(_StageProtocol, Protocol):
    def forward(self, blocks: Blocks) -> Blocks:
        """Add features to the blocks, or select a subset of them."""


class GraphStage(_StageProtocol, Protocol):
    def forward(self, blocks: Blocks) -> Graph:
        """Find each block's neighbors within its frame."""


class PotentialStage(_StageProtocol, Protocol):
    def forward(self, blocks: Blocks, graph: Graph) -> Field:
        """Compute the unary and pairwise energies."""


class CrfSolver(Protocol):
    def forward(self, unary: Tensor, edge_index: Tensor, pairwise: Tensor) -> Tensor:
        """Return the marginals ``(M,2)``; see ``textcrf_torch.crf``."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class GroupingStage(_StageProtocol, Protocol):
    def forward(self, field: Field, probability: Tensor) -> Lines:
        """Group the blocks into lines, given each block's text ``probability (M,)``."""


class LineFilter(_StageProtocol, Protocol):
    def forward(self, lines: Lines) -> Lines:
        """Rescore, adjust or reject lines."""
