"""Formulas: row-wise functions that are written once in torch, and compiled into one loop by Numba or Triton.

A formula takes one or two named tuples of columns, then any floats, and returns a tuple of columns. Its reference form,
which carries gradients, is a plain call on tensors. The compiled form exists because a few hundred rows cost less than
dispatching each operator. A formula may use arithmetic with integer powers, ``abs``, the torch functions listed in
``ops.numba.formulas``, and functions decorated with ``register_formula_helper``.
"""

from collections.abc import Callable
from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor

from textcrf_torch.ops import dispatch
from textcrf_torch.ops.batch_index import BatchIndex
from textcrf_torch.ops.formula_registry import FORMULAS, Formula, register_formula
from textcrf_torch.ops.library import register_operator
from textcrf_torch.ops.numba import formulas as numba_formulas

FormulaFunction = Callable[..., tuple[Any, ...]]

_MAX_PAIRS = 2**23  # Evaluated at a time by the reference, which bounds its memory.


def register_formula_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that formulas may call. It remains an ordinary torch function."""
    return register_jitable(function)


def compile_row_formula(function: FormulaFunction) -> Callable[..., Tensor]:
    """Turn ``function(a, [b,] *floats)`` into a function of tables ``(M,A)`` and ``(M,B)`` that returns ``(M,C)``.

    Given ``valid=``, ``(M,)`` bool, it may treat the other input rows as zeros without reading them.
    """
    formula = register_formula(function)
    table_count = len(formula.row_classes)

    def evaluate_rows(*arguments: Any, valid: Tensor | None = None) -> Tensor:
        return _evaluate_tables(formula, arguments[0], arguments[table_count - 1], None, valid, arguments[table_count:])

    return evaluate_rows


def compile_edge_formula(function: FormulaFunction) -> Callable[..., Tensor]:
    """Turn ``function(a, b, *floats)`` into a function of tables ``(M,A)`` and ``(N,B)`` and an ``index (M,K)``.

    It pairs each row of the first table with the K rows of the second that ``index`` lists, and returns ``(M,K,C)``.
    Given ``valid=``, ``(M,)`` bool, the other rows of its result are undefined.
    """
    formula = register_formula(function)

    def evaluate_edges(
        sources: Tensor, targets: Tensor, index: Tensor, *scalars: float, valid: Tensor | None = None
    ) -> Tensor:
        return _evaluate_tables(formula, sources, targets, index, valid, scalars)

    return evaluate_edges


def compile_pair_formula(function: FormulaFunction) -> Callable[..., Tensor]:
    """Turn ``function(a, b, *floats)``, with one output, into a function of a table ``(M,A)`` and its ``BatchIndex``.

    It pairs each valid row with all valid rows of its frame, and returns ``(M,)``: the maximum, at least 0.
    """
    formula = register_formula(function)

    def reduce_pairs(table: Tensor, rows: BatchIndex, *scalars: float) -> Tensor:
        _check_columns(formula, table, table)
        table = table.detach().float()
        if not table.shape[0]:
            return table[:, 0]
        floats = [float(scalar) for scalar in scalars]
        if dispatch.can_use_numba(table):
            return numba_formulas.reduce_pairs(formula, table, rows.frame, rows.valid, rows.batch_size, tuple(floats))
        if dispatch.is_padded(table) and dispatch.can_use_triton(table):
            return _reduce_pairs(table, formula.name, rows.valid.view(rows.batch_size, -1), floats)
        return _reduce_pairs_reference(formula, table, rows, scalars)

    return reduce_pairs


def _check_columns(formula: Formula, sources: Tensor, targets: Tensor) -> None:
    if sources.shape[1] != formula.input_counts[0] or targets.shape[1] != formula.input_counts[-1]:
        column_counts = (sources.shape[1], targets.shape[1])[: len(formula.input_counts)]
        raise ValueError(f"{formula.name} expects tables with {formula.input_counts} columns; got {column_counts}.")


def _evaluate_tables(
    formula: Formula, sources: Tensor, targets: Tensor, index: Tensor | None, valid: Tensor | None, scalars: tuple
) -> Tensor:
    _check_columns(formula, sources, targets)
    if dispatch.can_use_numba(sources, targets):
        return numba_formulas.evaluate_formula(formula, sources, targets, index, tuple(map(float, scalars)))
    if dispatch.get_backend(sources) == "triton" and sources.numel() and not dispatch.needs_gradient(sources, targets):
        floats = [float(scalar) for scalar in scalars]
        out = _evaluate_formula(sources, formula.name, targets, index, valid, floats).movedim(0, -1)
        return out[:, 0] if index is None else out
    return _evaluate_reference(formula, sources, targets, index, scalars)


def _evaluate_reference(
    formula: Formula, sources: Tensor, targets: Tensor, index: Tensor | None, scalars: tuple
) -> Tensor:
    tables = sources.float().unbind(1), targets.float().unbind(1)
    if index is not None:
        tables = tuple(column[:, None] for column in tables[0]), tuple(column[index] for column in tables[1])
    rows = (row_class(*columns) for row_class, columns in zip(formula.row_classes, tables, strict=False))
    outputs = formula.function(*rows, *scalars)
    return torch.stack([column.float() for column in torch.broadcast_tensors(*outputs)], -1)


def _reduce_pairs_reference(formula: Formula, table: Tensor, rows: BatchIndex, scalars: tuple) -> Tensor:
    dense_index, dense_valid = rows.to_dense()
    chunk_size = max(_MAX_PAIRS // dense_index.shape[1], 1)
    maxima = []
    for sources, frame in zip(table.split(chunk_size), rows.frame.split(chunk_size), strict=True):
        values = _evaluate_reference(formula, sources, table, dense_index.index_select(0, frame), scalars)[..., 0]
        maxima.append(values.where(dense_valid.index_select(0, frame), 0).amax(1))
    return torch.cat(maxima).clamp(min=0).where(rows.valid, 0)


def _allocate_columns(sources: Tensor, name: str, targets: Tensor, index: Tensor | None, *_: Any) -> Tensor:
    shape = FORMULAS[name].output_count, sources.shape[0], 1 if index is None else index.shape[1]
    return sources.new_empty(shape, dtype=torch.float32)


@register_operator(_allocate_columns)
def _evaluate_formula(
    sources: Tensor, name: str, targets: Tensor, index: Tensor | None, valid: Tensor | None, scalars: list[float]
) -> Tensor:
    """Return ``(C,M,K)``. Without an ``index``, K is 1 and row m pairs with row m of ``targets``."""
    out = _allocate_columns(sources, name, targets, index)
    dispatch.load_kernel("triton", "formulas.evaluate_formula")(name, sources, targets, index, valid, scalars, out)
    return out


@register_operator(lambda table, *_: table.new_empty(table.shape[0]))
def _reduce_pairs(table: Tensor, name: str, valid: Tensor, scalars: list[float]) -> Tensor:
    return dispatch.load_kernel("triton", "formulas.reduce_pairs")(name, table, valid, scalars)
