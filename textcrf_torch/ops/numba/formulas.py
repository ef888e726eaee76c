"""Compiling a formula into one loop over rows."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from numba.extending import overload, register_jitable
from torch import Tensor

from textcrf_torch.ops.formula_registry import Formula
from textcrf_torch.ops.numba.compilation import compile_kernel, register_task, to_float32_array
from textcrf_torch.ops.numba.intrinsics.parallel import parallel_for
from textcrf_torch.ops.numba.intrinsics.tuples import load_rows, store_tuple
from textcrf_torch.ops.numba.threads import select_thread_pool

_ROWS_PER_TASK = 64
_NO_INDEX = np.empty((0, 1), np.int64)

# The torch functions that a formula may call, as functions of scalars.
_SCALAR_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.clamp: lambda x, low, high: min(max(x, low), high),
    torch.clamp_max: lambda x, high: min(x, high),
    torch.clamp_min: lambda x, low: max(x, low),
    torch.exp: lambda x: np.exp(np.float32(x)),
    torch.exp2: lambda x: np.exp2(np.float32(x)),
    torch.log: lambda x: np.log(np.float32(x)),
    torch.maximum: lambda a, b: max(a, b),
    torch.minimum: lambda a, b: min(a, b),
    torch.sqrt: lambda x: np.sqrt(x),
    torch.where: lambda condition, a, b: a if condition else b,
}
for _function, _scalar_function in _SCALAR_FUNCTIONS.items():
    overload(_function)(wraps(_scalar_function)(lambda *types, implementation=_scalar_function: implementation))


@register_task
def _evaluate_rows(
    task_index: int,
    function: Any,
    row_classes: Any,
    sources: np.ndarray,
    targets: np.ndarray,
    index: np.ndarray,
    scalars: Any,
    out: np.ndarray,
) -> None:
    for i in range(task_index * _ROWS_PER_TASK, min((task_index + 1) * _ROWS_PER_TASK, len(out))):
        for k in range(out.shape[1]):
            rows = load_rows(row_classes, (sources, targets), (i, index[i, k] if index.size else i))
            store_tuple(out, (i * out.shape[1] + k) * out.shape[2], function(*rows, *scalars))


@register_task
def _reduce_pairs(
    task_index: int,
    function: Any,
    row_classes: Any,
    table: np.ndarray,
    frame: np.ndarray,
    valid: np.ndarray,
    scalars: Any,
    out: np.ndarray,
) -> None:
    start = stop = task_index * _ROWS_PER_TASK  # The row range of the current frame.
    while start > 0 and frame[start - 1] == frame[stop]:
        start -= 1
    for i in range(task_index * _ROWS_PER_TASK, min((task_index + 1) * _ROWS_PER_TASK, len(out))):
        if frame[i] != frame[start]:
            start = i
        while stop < len(out) and frame[stop] == frame[i]:
            stop += 1
        maximum = np.float32(0)
        for j in range(start, stop if valid[i] else start):
            if valid[j]:
                rows = load_rows(row_classes, (table, table), (i, j))
                maximum = max(maximum, np.float32(function(*rows, *scalars)[0]))
        out[i] = maximum


def _iter_dependencies(function: Callable[..., Any]) -> Iterator[Any]:
    """Yield the bytecode and the constants of ``function`` and of every helper that it calls."""
    code = function.__code__
    yield code.co_code, code.co_consts, code.co_names
    for value in map(function.__globals__.get, code.co_names):
        if inspect.isfunction(value):
            yield from _iter_dependencies(value)
        elif isinstance(value, int | float | type):
            yield getattr(value, "_fields", value)


@cache
def _compile_formula(formula: Formula, task: Callable[..., None]) -> Callable[..., None]:
    function = register_jitable(error_model="numpy", forceinline=True)(formula.function)
    row_classes = formula.row_classes
    # Numba keys its disk cache by the pickled closure, which holds helpers only by name and must hold nothing compiled.
    cache_key = repr(list(_iter_dependencies(function)))

    def formula_kernel(pool: int, row_count: int, *arguments: Any) -> None:
        _ = cache_key
        parallel_for(pool, task, -(-row_count // _ROWS_PER_TASK), (function, row_classes, *arguments))

    formula_kernel.__qualname__ = f"{formula.name}.{task.__name__}"  # Names the cache file and the symbol.
    return compile_kernel(formula_kernel)


def evaluate_formula(
    formula: Formula, sources: Tensor, targets: Tensor, index: Tensor | None, scalars: tuple[float, ...]
) -> Tensor:
    """Return ``(M,K,C)``, or ``(M,C)`` without an ``index``."""
    source_array = to_float32_array(sources)
    target_array = source_array if targets is sources else to_float32_array(targets)
    indices = _NO_INDEX if index is None else np.ascontiguousarray(index.numpy())
    out = np.empty((len(source_array), indices.shape[1], formula.output_count), np.float32)
    kernel = _compile_formula(formula, _evaluate_rows)
    kernel(select_thread_pool(2 * out.size), len(out), source_array, target_array, indices, scalars, out)
    return torch.from_numpy(out[:, 0] if index is None else out)


def reduce_pairs(
    formula: Formula, table: Tensor, frame: Tensor, valid: Tensor, batch_size: int, scalars: tuple[float, ...]
) -> Tensor:
    """Return ``(M,)``, without storing the pairs."""
    out = np.empty(table.shape[0], np.float32)
    arrays = to_float32_array(table), np.ascontiguousarray(frame.numpy()), np.ascontiguousarray(valid.numpy())
    pool = select_thread_pool(10 * len(out) ** 2 / batch_size)
    _compile_formula(formula, _reduce_pairs)(pool, len(out), *arrays, scalars, out)
    return torch.from_numpy(out)
