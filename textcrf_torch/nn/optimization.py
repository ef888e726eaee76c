"""Full-batch optimization of a few parameters."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


@torch.inference_mode(False)
@torch.enable_grad()
def minimize_loss(loss: Callable[..., Tensor], initial_values: Iterable[Tensor], max_steps: int = 100) -> list[Tensor]:
    """Return the arguments that minimize ``loss``, found by L-BFGS. ``initial_values`` are not modified."""
    values = [value.detach().clone().requires_grad_() for value in initial_values]
    optimizer = torch.optim.LBFGS(values, max_iter=max_steps, history_size=20, line_search_fn="strong_wolfe")

    def evaluate_loss() -> Tensor:
        optimizer.zero_grad()
        result = loss(*values)
        result.backward(inputs=values)
        return result

    optimizer.step(evaluate_loss)
    return [value.detach() for value in values]


def register_tensor(module: torch.nn.Module, name: str, value: Tensor, trainable: bool) -> None:
    """Add ``value`` to ``module`` as a parameter if ``trainable``, else as a buffer. The state dict is the same."""
    setattr(module, name, torch.nn.Parameter(value) if trainable else torch.nn.Buffer(value))
