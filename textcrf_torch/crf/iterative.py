"""The base class of the iterative solvers."""

from torch import Tensor, nn

from textcrf_torch.crf.field import GraphData, get_compute_dtype, parse_field

MAX_ITERATIONS = 10_000


class IterativeSolver(nn.Module):
    """A fixed number of damped parallel updates, unrolled so that gradients pass through them."""

    def __init__(self, iterations: int, damping: float) -> None:
        super().__init__()
        if not isinstance(iterations, int) or isinstance(iterations, bool) or not 0 <= iterations <= MAX_ITERATIONS:
            raise ValueError(f"Expected iterations to be an integer in [0, {MAX_ITERATIONS:,}]; got {iterations!r}.")
        if not isinstance(damping, int | float) or not 0 <= damping < 1:
            raise ValueError(f"Expected damping to be a number in [0, 1); got {damping!r}.")
        self.iterations = iterations
        self.damping = damping

    def forward(
        self,
        unary: Tensor | GraphData,
        edge_index: Tensor | None = None,
        pairwise: Tensor | None = None,
        *,
        log: bool = False,
    ) -> Tensor:
        """Return the marginals ``(N,K)``, in the dtype of ``unary``.

        Args:
            unary: ``(N,K)``, where +inf forbids a label; or a torch-geometric graph (see ``parse_field``).
            edge_index: ``(2,E)``, each edge once.
            pairwise: finite, ``(E,K,K)`` or ``(K,K)``.
            log: return log-marginals, whose values and gradients stay finite where the marginals underflow.
        """
        unary, edge_index, pairwise = parse_field(unary, edge_index, pairwise)
        prior = -unary.T.to(get_compute_dtype(unary, pairwise)).contiguous()
        return self.infer_marginals(prior, edge_index, pairwise, log).T.to(unary.dtype).contiguous()

    def infer_marginals(self, prior: Tensor, edge_index: Tensor, pairwise: Tensor, log: bool) -> Tensor:
        """Return the marginals or log-marginals ``(K,N)``, given the negated unary energies ``prior (K,N)``."""
        raise NotImplementedError

    def apply_damping(self, old: Tensor, new: Tensor) -> Tensor:
        """Return damping * old + (1 - damping) * new."""
        return new.lerp(old, self.damping) if self.damping else new

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, damping={self.damping}"
