"""Random parameters, one for each row of a batch."""

import math

import torch
from torch import Tensor


class BatchSampler:
    """Draws ``(row_count,1,1,1)`` tensors, which broadcast over a batch of images, from a seeded ``generator``."""

    def __init__(self, row_count: int, generator: torch.Generator) -> None:
        self.row_count, self.generator, self.device = row_count, generator, generator.device

    def sample_uniform(self, low: float = 0.0, high: float = 1.0, channels: int = 1) -> Tensor:
        values = torch.empty(self.row_count, channels, 1, 1, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high)).exp_()

    def sample_flags(self, probability: float) -> Tensor:
        return self.sample_uniform() < probability

    def sample_optional(self, probability: float, low: float, high: float) -> Tensor:
        """Draw uniformly from ``low`` to ``high`` with this ``probability``, and zero otherwise."""
        return self.sample_uniform(low, high) * self.sample_flags(probability)

    def sample_normal(self, *shape: int) -> Tensor:
        """Draw ``(row_count,*shape)`` from the standard normal distribution."""
        return torch.randn(self.row_count, *shape, device=self.device, generator=self.generator)

    def sample_indices(self, counts: Tensor | int) -> Tensor:
        """Draw ``(row_count,)`` integers, each below its entry of ``counts``."""
        return torch.randint(2**40, (self.row_count,), device=self.device, generator=self.generator) % counts
