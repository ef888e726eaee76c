"""Runs each operator test on every backend.

Triton runs on a GPU, or on the CPU under ``TRITON_INTERPRET=1``, which ``triton/test_kernels.py`` sets in a subprocess.
"""

import os

import numpy as np
import pytest
import torch

from textcrf_torch import ops

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
TRITON_TARGETS = ["interpreter"] if IS_INTERPRETED else ["cuda"] * torch.cuda.is_available()


def allocate_poisoned(tensor, *size, new_empty=torch.Tensor.new_empty, **options):
    """Replace ``new_empty``, so that a float that is read before it is written is NaN."""
    out = new_empty(tensor, *size, **options)
    return out.fill_(torch.nan) if out.is_floating_point() else out


@pytest.fixture(params=["numba", "reference", *TRITON_TARGETS])
def to_device(request, monkeypatch):
    """Select a backend, and return a function that copies an array to its device."""
    target = request.param
    if target == "interpreter":
        monkeypatch.setattr(torch.Tensor, "new_empty", allocate_poisoned)
        monkeypatch.setattr("textcrf_torch.ops.triton.launch.MAX_WARPS", 4)  # Each program loops over several tiles.
        monkeypatch.setattr("textcrf_torch.ops.triton.launch.BLOCK_SIZE", 256)  # The interpreter is slow per program.
    backend = "triton" if target in TRITON_TARGETS else target
    with ops.use_backend(backend), ops.use_storage_mode("compact" if target == "numba" else "padded"):
        yield lambda array: torch.tensor(np.ascontiguousarray(array), device="cuda" if target == "cuda" else "cpu")


@pytest.fixture
def randn():
    """Seed the weight initialization, disable gradients, and return ``torch.randn``."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        yield torch.randn
