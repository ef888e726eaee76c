"""The choice of storage mode and backend. No other module asks what device a tensor is on.

The storage mode says how a batch holds a variable number of rows per frame:

- ``"compact"`` holds only valid rows. Shapes depend on the pixels, so the host reads counts from the device.
- ``"padded"`` gives each frame a fixed capacity. Shapes depend on the frame size alone, so nothing synchronizes.

The backend says what executes an operator: ``"numba"``, ``"triton"`` or the torch ``"reference"``.
"""

import os
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from textcrf_torch.ops import torch_internals

StorageMode = Literal["compact", "padded"]
Backend = Literal["numba", "triton", "reference"]


class _Overrides(threading.local):
    def __init__(self) -> None:
        self.storage_mode: StorageMode | None = None
        self.backend: Backend | None = None


_OVERRIDES = _Overrides()


@contextmanager
def _set_override(name: str, value: str, choices: tuple[str, ...]) -> Iterator[None]:
    if value not in choices:
        raise ValueError(f"Expected {name} in {choices}; got {value!r}.")
    previous = getattr(_OVERRIDES, name)
    setattr(_OVERRIDES, name, value)
    try:
        yield
    finally:
        setattr(_OVERRIDES, name, previous)


def use_storage_mode(mode: StorageMode) -> AbstractContextManager[None]:
    """Return a context in which the calling thread uses ``mode`` on every device."""
    return _set_override("storage_mode", mode, get_args(StorageMode))


def use_backend(backend: Backend) -> AbstractContextManager[None]:
    """Return a context in which the calling thread uses ``backend``, which must support the tensors' device."""
    return _set_override("backend", backend, get_args(Backend))


def is_on_host(tensor: Tensor) -> bool:
    """Return whether ``tensor`` is in host memory, so that reading its values needs no synchronization."""
    return tensor.is_cpu


def is_padded(tensor: Tensor) -> bool:
    """Return whether the storage mode for ``tensor`` is padded: by default, on accelerators and under export."""
    if _OVERRIDES.storage_mode is not None:
        return _OVERRIDES.storage_mode == "padded"
    return not tensor.is_cpu or torch_internals.is_exporting()


@cache
def _check_triton() -> bool:
    if find_spec("triton") is None:
        return False
    try:
        # Triton's disk cache can hide a missing compiler until the first kernel that is not in it.
        if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
            raise FileNotFoundError("found no C compiler; install gcc or clang, or set CC")
        import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:  # Triton's build errors have no common base class.
        warnings.warn(f"Triton is unusable, so CUDA runs the slower torch reference: {error}", stacklevel=1)
        return False
    return True


@torch_internals.mark_constant
def _has_triton() -> bool:
    return _check_triton()


def get_backend(tensor: Tensor) -> Backend:
    """Return the backend for ``tensor``: Numba on a CPU, Triton on CUDA where it works, else the reference."""
    if _OVERRIDES.backend is not None:
        return _OVERRIDES.backend
    if tensor.is_cpu:
        return "numba"
    return "triton" if tensor.is_cuda and _has_triton() else "reference"


@cache
def load_kernel(backend: Backend, name: str) -> Callable[..., Any]:
    """Import and return ``name``, given as ``module.function``, from the backend's package."""
    module, function = name.split(".")
    return getattr(import_module(f"textcrf_torch.ops.{backend}.{module}"), function)


def select_kernel(tensor: Tensor, name: str, reference: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function ``name`` of the backend for ``tensor``, or ``reference``."""
    backend = get_backend(tensor)
    return reference if backend == "reference" else load_kernel(backend, name)


def needs_gradient(*tensors: Tensor) -> bool:
    """Return whether autograd would record an operator on ``tensors``."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def is_tracing() -> bool:
    """Return whether tensors may lack storage, under ``torch.compile``, ``torch.export`` or ``torch.func``."""
    return torch.compiler.is_compiling() or torch_internals.is_transforming()


def can_use_numba(*tensors: Tensor) -> bool:
    """Return whether Numba may replace floating-point torch code: on non-empty compact rows, without gradients."""
    first = tensors[0]
    if not first.is_cpu or _OVERRIDES.backend not in (None, "numba") or _OVERRIDES.storage_mode == "padded":
        return False
    return not is_tracing() and first.numel() > 0 and not (torch.is_grad_enabled() and needs_gradient(*tensors))


def can_use_triton(first: Tensor, *others: Tensor | None) -> bool:
    """Return whether Triton may replace floating-point torch code: on non-empty float32, without gradients."""
    if get_backend(first) != "triton" or torch.is_autocast_enabled("cuda"):
        return False
    tensors = [first, *(tensor for tensor in others if tensor is not None)]
    is_supported = all(t.dtype == torch.float32 and t.device == first.device and t.numel() for t in tensors)
    return is_supported and not needs_gradient(*tensors)


def has_unordered_sums(tensor: Tensor) -> bool:
    """Return whether ``index_add`` on this device adds its terms in a nondeterministic order."""
    return tensor.is_cuda


def can_capture_graph(tensor: Tensor) -> bool:
    """Return whether work on ``tensor`` may be captured as a CUDA graph now.

    Autocast caches copies of the weights, which would go stale, and the caller may be capturing a graph itself.
    """
    if not tensor.is_cuda or is_tracing() or not is_padded(tensor) or get_backend(tensor) != "triton":
        return False
    is_intercepted = torch_internals.has_dispatch_mode() or torch.is_autocast_enabled("cuda")
    return not is_intercepted and not torch.cuda.is_current_stream_capturing()
