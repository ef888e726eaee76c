"""Operators on wide rows whose padding is undefined, because writing it would cost a GPU more than the valid rows.

Patches, edge features and the hidden states of networks are such rows. Every reader must take their ``valid`` mask.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.library import register_operator


def zero_padding(x: Tensor, valid: Tensor) -> Tensor:
    """Return ``x (M*N,...)`` with zeros for padding. Each entry of ``valid (M,)`` covers N consecutive rows."""
    if not dispatch.is_padded(x) or not x.numel():
        return x
    return x.reshape(valid.shape[0], -1).where(valid[:, None], 0).view(x.shape)


def normalize_rows(x: Tensor, valid: Tensor, eps: float = 1e-5, clear: bool = True) -> Tensor:
    """Normalize each row to zero mean and unit variance.

    Args:
        x: ``(M,...)``.
        valid: ``(M,)`` bool.
        eps: added to the variance.
        clear: whether the result's padding must be zero.
    """
    if dispatch.can_use_triton(x):
        return _normalize_rows(x, valid, eps, clear)
    return F.layer_norm(zero_padding(x, valid), x.shape[1:], eps=eps)


@register_operator(lambda x, *_: x.new_empty(x.shape))
def _normalize_rows(x: Tensor, valid: Tensor, eps: float, clear: bool) -> Tensor:
    return dispatch.load_kernel("triton", "tables.normalize_rows")(x, valid, eps, clear)


def concat_columns(tables: list[Tensor], valid: Tensor) -> Tensor:
    """Concatenate ``tables``, each ``(M,C)``, along their columns. Padding outside ``valid (M,)`` becomes zero."""
    if dispatch.can_use_triton(*tables):
        return _concat_columns(valid, tables)
    return zero_padding(torch.cat(tables, 1), valid)


@register_operator(lambda valid, tables: tables[0].new_empty(valid.shape[0], sum(table.shape[1] for table in tables)))
def _concat_columns(valid: Tensor, tables: list[Tensor]) -> Tensor:
    return dispatch.load_kernel("triton", "tables.concat_columns")(tables, valid)
