"""Row normalization and concatenation against plain torch."""

import pytest
import torch

from tests.ops.helpers import assert_rows_close, fill_padding_with_nan, make_valid_mask
from textcrf_torch.ops import concat_columns, normalize_rows


@pytest.mark.parametrize(("count", "shape"), [(1, (2,)), (150, (20,)), (40, (24, 48))])
def test_normalize_rows(to_device, randn, count, shape):
    x, valid = 3 * randn(count, *shape) + 1, make_valid_mask(count)
    centered = x.flatten(1) - x.flatten(1).mean(1, keepdim=True)
    expected = (centered / (centered.square().mean(1, keepdim=True) + 0.5).sqrt()).view_as(x)
    assert_rows_close(
        normalize_rows(*fill_padding_with_nan(to_device, valid, x), to_device(valid), 0.5), expected, valid
    )


@pytest.mark.parametrize("widths", [(3,), (19, 32, 1), (5, 7, 1, 2, 9, 4)])
def test_concat_columns(to_device, randn, widths):
    tables = [randn(220, width) for width in widths]
    valid = make_valid_mask(220)
    first, *rest = fill_padding_with_nan(to_device, valid, *tables)
    assert_rows_close(concat_columns([first.T.contiguous().T, *rest], to_device(valid)), torch.cat(tables, 1), valid)
