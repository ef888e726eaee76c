"""Every private torch API that ``ops`` and the CUDA graph cache use. Review this file when torch is upgraded."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_registry
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

__all__ = ["TorchDispatchMode", "tree_flatten", "tree_leaves", "tree_unflatten"]


class EagerDispatchMode(TorchDispatchMode):
    """A dispatch mode for eager code only. It avoids importing Dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def mark_constant[Function: Callable[..., Any]](function: Function) -> Function:
    """Apply ``torch.compiler.assume_constant_result`` without importing Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_exporting() -> bool:
    """Return ``torch.compiler.is_exporting()``, which torch 2.11 also reports as true under ``torch.compile``."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def is_transforming() -> bool:
    """Return whether a ``torch.func`` transform, such as ``vmap``, is active."""
    return torch._C._are_functorch_transforms_active()


def has_dispatch_mode() -> bool:
    """Return whether a dispatch mode, such as a FLOP counter or a tracer, observes this thread's operators."""
    return torch._C._len_torch_dispatch_stack() > 0


def has_forward_hooks(modules: Iterable[nn.Module]) -> bool:
    """Return whether calling any of ``modules`` would run a forward hook or pre-hook, global ones included."""
    if module_registry._global_forward_hooks or module_registry._global_forward_pre_hooks:
        return True
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


# The public iterators deduplicate and build names, which costs more than a small layer's arithmetic.


def get_parameters(module: nn.Module) -> dict[str, Any]:
    """Return the module's direct parameters by name. An omitted bias is ``None``."""
    return module._parameters


def get_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    """Return the module's direct buffers by name."""
    return module._buffers


def list_modules(root: nn.Module) -> list[nn.Module]:
    """Return ``root`` and its descendants, breadth first."""
    modules = [root]
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return modules


@cache
def _load_torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


def set_local_mkl_thread_count(thread_count: int) -> None:
    """Set the calling thread's thread count in the MKL that torch links, if it links one."""
    if setter := getattr(_load_torch_library(), "MKL_Set_Num_Threads_Local", None):
        setter(thread_count)


def get_version(tensor: Tensor) -> int:
    """Return the count of in-place changes to ``tensor``, or 0 for an inference tensor, which has no counter."""
    return 0 if tensor.is_inference() else tensor._version


def pack_int8_convolution(
    weight: Tensor, scales: Tensor, input_zero_point: int, stride: list[int], padding: list[int]
) -> Tensor:
    """Return int8 ``weight (O,I,h,w)``, with ``scales (O,)``, in oneDNN's layout."""
    return torch.ops.onednn.qconv_prepack(weight, scales, 1.0, input_zero_point, stride, padding, [1, 1], 1, None)


def apply_int8_convolution(
    x: Tensor,
    zero_point: int,
    packed_weight: Tensor,
    scales: Tensor,
    bias: Tensor,
    stride: list[int],
    padding: list[int],
    returns_float: bool,
) -> Tensor:
    """Convolve uint8 ``x``. The result is float32, or else rounded and saturated to uint8, which includes a ReLU."""
    weight = packed_weight, scales, scales.new_zeros(len(scales), dtype=torch.long)
    output = 1.0, 0, torch.float32 if returns_float else None
    return torch.ops.onednn.qconv_pointwise.default(
        x, 1.0, zero_point, *weight, bias, stride, padding, [1, 1], 1, *output, "none", [], ""
    )
