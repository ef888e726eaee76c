"""Compiling kernels on first use, caching them on disk, and logging the progress."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from torch import Tensor

_LOGGER = logging.getLogger("textcrf_torch.compilation")
_LOG_INTERVAL_SECONDS = 3.0
_KERNELS: WeakSet[Any] = WeakSet()


class _ProgressListener(event.Listener):
    """Logs the number of kernels compiled so far. Loading one from the disk cache raises no event."""

    def __init__(self) -> None:
        self.kernel_count = 0
        self.last_log_time = -math.inf

    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] in _KERNELS:
            if time.monotonic() - self.last_log_time >= _LOG_INTERVAL_SECONDS:
                self.last_log_time = time.monotonic()
                _LOGGER.info("compiling CPU kernels (first run only): %d done", self.kernel_count)
            self.kernel_count += 1

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _ProgressListener())


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a serial Numba function of NumPy arrays and scalars.

    It is compiled on first use, releases the GIL, follows NumPy's rules for division by zero, and is cached on disk if
    a writable directory exists. Numba invalidates the cache only when the function's own source file changes.
    """
    try:
        kernel = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        kernel = numba.njit(function, nogil=True, error_model="numpy")
    _KERNELS.add(kernel)
    return kernel


def register_task(function: Callable[..., None]) -> Callable[..., None]:
    """Decorate a task of ``parallel_for``. It is compiled and cached as part of the kernel that runs it."""
    return register_jitable(function)


def to_float32_array(tensor: Tensor) -> np.ndarray:
    """Return a contiguous float32 array, which shares the memory of ``tensor`` if possible."""
    return np.ascontiguousarray(tensor.numpy(), np.float32)
