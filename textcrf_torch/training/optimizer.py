"""Muon for matrices and Adam for the other parameters, as one optimizer.

Muon steps along the orthogonalized momentum, which trains small networks in far fewer steps than Adam.
``torch.optim.Muon`` takes no convolution kernels, and a second optimizer would rule out Lightning's automatic loop.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

_WARMUP_FRACTION = 0.02  # Of the run; the learning rate rises linearly from zero.
_DECAY_FRACTION = 0.7  # Of the run; the learning rate falls linearly to zero.
_MOMENTUM = 0.93
_MIN_MATRIX_SIDE = 8


def _orthogonalize_batch(matrices: Tensor) -> Tensor:
    """Bring the singular values of ``matrices (N,R,C)``, with R <= C, near 1 by five Newton-Schulz iterations."""
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def _orthogonalize_matrices(matrices: list[Tensor]) -> None:
    """Orthogonalize each matrix in place.

    Zero padding does not change the result, so matrices of similar shape share one batch of kernel launches.
    """
    buckets = defaultdict(list)
    for matrix in matrices:
        wide = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
        buckets[tuple((side - 1).bit_length() for side in wide.shape)].append(wide)
    for bucket in buckets.values():
        row_count, column_count = (max(matrix.shape[axis] for matrix in bucket) for axis in (0, 1))
        padded = bucket[0].new_zeros(len(bucket), row_count, column_count)
        for matrix, slot in zip(bucket, padded, strict=True):
            slot[: matrix.shape[0], : matrix.shape[1]] = matrix
        for matrix, slot in zip(bucket, _orthogonalize_batch(padded), strict=True):
            matrix.copy_(slot[: matrix.shape[0], : matrix.shape[1]])


class MuonAdam(torch.optim.Adam):
    """Adam, except that each matrix takes an orthogonalized step with about the RMS of an Adam step.

    Non-finite gradient entries count as zero, so one overflowing batch does not end a run, at no host synchronization.

    Args:
        parameters: convolution kernels count as ``(out_channels, -1)`` matrices.
        lr: the learning rate of all parameters.
        weight_decay: decoupled, and applied to the matrices only.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        parameters = list(parameters)
        matrices = [p for p in parameters if p.ndim > 1 and min(len(p), p.shape[1:].numel()) >= _MIN_MATRIX_SIDE]
        others = [p for p in parameters if not any(p is matrix for matrix in matrices)]
        groups = [{"params": others, "weight_decay": 0.0}, {"params": matrices, "weight_decay": weight_decay}]
        super().__init__(groups, lr, betas=(0.9, 0.99), foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.nan_to_num_(0, 0, 0)
        matrix_group = self.param_groups.pop()
        try:
            super().step()
        finally:
            self.param_groups.append(matrix_group)
        self._update_matrices(matrix_group)
        return loss

    @torch.no_grad()
    def _update_matrices(self, group: dict[str, Any]) -> None:
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        updates = []
        for matrix in matrices:
            state = self.state[matrix]
            if not state:
                state.update(exp_avg=torch.zeros_like(matrix), step=torch.zeros(()))
            momentum = state["exp_avg"].lerp_(matrix.grad, 1 - _MOMENTUM)
            updates.append(matrix.grad.lerp(momentum, _MOMENTUM).flatten(1))
        _orthogonalize_matrices(updates)
        for matrix, update in zip(matrices, updates, strict=True):
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update.view(matrix.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)


def _get_elapsed_fraction(trainer: lightning.Trainer) -> float:
    """Return the elapsed fraction of ``trainer.max_time``, the same on every rank, or 0 if there is no time limit."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Timer) and (remaining := callback.time_remaining()) is not None:
            elapsed = callback.time_elapsed()
            return trainer.strategy.broadcast(elapsed / (elapsed + remaining))
    return 0.0


def build_optimizer_config(
    module: lightning.LightningModule, learning_rate: float, weight_decay: float
) -> OptimizerLRScheduler:
    """Return ``MuonAdam`` for ``module``, with a warmup, a plateau and a linear decay.

    The learning rate reaches zero at the trainer's last step or at its ``max_time``, whichever comes first.
    """
    optimizer = MuonAdam(module.parameters(), learning_rate, weight_decay)
    trainer = module.trainer
    step_count = max(trainer.estimated_stepping_batches, 1)

    def compute_factor(step: int) -> float:
        progress = max(step / step_count, _get_elapsed_fraction(trainer))
        return max(min((step + 1) / (_WARMUP_FRACTION * step_count), 1, (1 - progress) / _DECAY_FRACTION), 0)

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
