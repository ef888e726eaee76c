"""Mean-field inference: q_i(a) is proportional to exp(-unary_i(a) - sum_j sum_b pairwise_ij(a, b) q_j(b))."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from textcrf_torch.crf.iterative import IterativeSolver
from textcrf_torch.ops import compute_expected_energy


class MeanField(IterativeSolver):
    """Approximate the marginals by a fully factorized distribution, starting from softmax(-unary).

    Args:
        iterations: the number of parallel updates of all nodes.
        damping: the weight of the previous marginals in an update. At 0, two coupled nodes can oscillate.
    """

    def __init__(self, iterations: int = 10, damping: float = 0.5) -> None:
        super().__init__(iterations, damping)

    def infer_marginals(self, prior: Tensor, edge_index: Tensor, pairwise: Tensor, log: bool) -> Tensor:
        compute_energies = partial(compute_expected_energy, edge_index, pairwise)
        if log:
            return self._infer_log_marginals(prior, compute_energies)
        marginals = prior.softmax(0)
        for _ in range(self.iterations):
            marginals = self.apply_damping(marginals, (prior - compute_energies(marginals)).softmax(0))
        return marginals

    def _infer_log_marginals(self, prior: Tensor, compute_energies: Callable[[Tensor], Tensor]) -> Tensor:
        finite_prior = prior.clamp(min=torch.finfo(prior.dtype).min / 4)  # logaddexp(-inf, -inf) has a NaN gradient.
        log_marginals = finite_prior.log_softmax(0)
        for _ in range(self.iterations):
            update = (finite_prior - compute_energies(log_marginals.exp())).log_softmax(0)
            if self.damping:
                update = torch.logaddexp(update + math.log1p(-self.damping), log_marginals + math.log(self.damping))
            log_marginals = update
        return log_marginals.masked_fill(prior.isneginf(), -torch.inf)
