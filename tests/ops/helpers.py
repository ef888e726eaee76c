"""Assertions and inputs shared by the operator tests."""

import numpy as np
import torch

from textcrf_torch.ops import dispatch


def assert_equal(tensor, array):
    np.testing.assert_array_equal(tensor.cpu().numpy(), array)


def split_planes(row, layout):
    return [row[p.offset : p.offset + p.height * p.width].reshape(p.height, p.width) for p in layout.planes]


def make_valid_mask(count):
    """Return a mask with tiles of valid rows, of padding, and of both."""
    return torch.isin(torch.arange(count) % 110, torch.tensor([*range(35), 37, 100, 109]))


def fill_padding_with_nan(to_device, valid, *tensors):
    """Move ``tensors`` to the device with NaN in their padding, which must not reach a valid row."""
    return [to_device(tensor.movedim(0, -1).where(valid, torch.nan).movedim(-1, 0).numpy()) for tensor in tensors]


def assert_rows_close(actual, expected, valid, clear=True):
    """Triton multiplies in TF32, as cuDNN does, and zeroes the padding."""
    uses_triton = dispatch.get_backend(actual) == "triton"
    assert actual.shape == expected.shape
    torch.testing.assert_close(actual.cpu()[valid], expected[valid], atol=3e-3 if uses_triton else 1e-5, rtol=0)
    assert not (uses_triton and clear) or not actual.cpu()[~valid].any()
