"""The optimizer and its learning rate schedule."""

from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.callbacks import Timer

from textcrf_torch.training.optimizer import MuonAdam, build_optimizer_config


def test_batched_matrix_steps_match_torch_muon():
    torch.manual_seed(0)
    shapes = (16, 48), (48, 16), (12, 40), (9, 4, 3, 3), (64, 64)
    actual = [torch.nn.Parameter(torch.zeros(shape)) for shape in shapes]
    expected = [torch.nn.Parameter(torch.zeros(shape).flatten(1)) for shape in shapes]
    for parameter, reference in zip(actual, expected, strict=True):
        parameter.grad = torch.randn_like(parameter)
        reference.grad = parameter.grad.flatten(1).clone()
    MuonAdam(actual, 1.0, 0).step()
    torch.optim.Muon(expected, 1.0, weight_decay=0, adjust_lr_fn="match_rms_adamw").step()
    for parameter, reference in zip(actual, expected, strict=True):
        torch.testing.assert_close(parameter.flatten(1), reference, atol=0.03, rtol=0)  # torch rounds to bfloat16.


def test_non_finite_gradients_leave_parameters_unchanged():
    parameters = [torch.nn.Parameter(torch.ones(shape)) for shape in ((16, 16), (4,))]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, torch.nan)
    MuonAdam(parameters, 1.0, 0).step()
    assert all((parameter == 1).all() for parameter in parameters)


@pytest.mark.parametrize(("step", "seconds", "expected"), [(100, 10, 1), (650, 10, 0.5), (100, 65, 0.5), (100, 120, 0)])
def test_learning_rate_decays_by_steps_or_time(step, seconds, expected):
    timer = Timer({"seconds": 100})
    timer.time_elapsed = lambda *_: seconds
    module = torch.nn.Linear(2, 2)
    strategy = SimpleNamespace(broadcast=lambda value: value)
    module.trainer = SimpleNamespace(estimated_stepping_batches=1000, callbacks=[timer], strategy=strategy)
    scheduler = build_optimizer_config(module, 1.0, 0)["lr_scheduler"]["scheduler"]
    assert scheduler.lr_lambdas[0](step) == pytest.approx(expected)
