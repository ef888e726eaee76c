"""Registering kernels as ``torch.library`` operators, so that ``torch.compile`` and ``torch.export`` can trace them."""

from collections.abc import Callable
from typing import Any

import torch

from textcrf_torch.ops import dispatch

_LIBRARY = torch.library.Library("textcrf", "DEF")


def register_operator[**Arguments, Result](
    allocate_output: Callable[..., Any],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that registers a function, whose first argument is a tensor, as an operator without gradients.

    ``torch.library.custom_op`` is not used: it adds Python layers to every call, and imports Dynamo on the first.

    Args:
        allocate_output: takes the function's arguments and returns empty tensors shaped like its result.
    """

    def register_function(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        name = function.__name__.removeprefix("_")
        schema = torch.library.infer_schema(function, mutates_args=())
        _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, allocate_output, "Meta")  # ``register_fake`` would scan every loaded module.
        operator = getattr(torch.ops.textcrf, name).default

        def call_operator(*arguments: Any) -> Any:
            # Compact storage has data-dependent shapes and is never traced, so it skips torch's dispatcher.
            if dispatch.is_padded(arguments[0]) or torch.compiler.is_compiling():
                return operator(*arguments)
            return function(*arguments)  # type: ignore[call-arg]

        call_operator.__name__ = function.__name__
        call_operator.__doc__ = function.__doc__
        return call_operator  # type: ignore[return-value]

    return register_function
