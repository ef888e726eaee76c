"""Dataclass fields with a description, a checked type and a checked range."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from torch import nn

MAX_SEQUENCE_LENGTH = 64


def setting(
    description: str, *, default: Any = dataclasses.MISSING, low: float = -math.inf, high: float = math.inf
) -> Any:
    """Declare a checked dataclass field, like ``dataclasses.field``.

    Args:
        description: one line for docs/stages.md.
        default: omit it for a required setting.
        low, high: inclusive bounds on every number in the value.
    """
    metadata = {"description": description, "low": low, "high": high}
    if isinstance(default, dict | tuple):  # No class attribute, which would hide a ModuleList of that name.
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def check_setting(owner: object, name: str, value: Any) -> None:
    """Raise ValueError if ``name`` is a ``setting`` of the dataclass ``owner`` and ``value`` is invalid for it."""
    field = getattr(owner, "__dataclass_fields__", {}).get(name)
    if field is not None and "low" in field.metadata:
        annotation = get_type_hints(type(owner))[name] if isinstance(field.type, str) else field.type
        check_value(f"{type(owner).__name__}.{name}", value, annotation, field.metadata["low"], field.metadata["high"])


def check_value(name: str, value: Any, annotation: Any, low: float = -math.inf, high: float = math.inf) -> None:
    """Raise ValueError unless ``value`` has the type ``annotation`` and its numbers lie in ``[low, high]``."""
    if not _is_valid(value, annotation, low, high):
        shown = f"a {type(value).__name__}" if isinstance(value, nn.Module) else repr(value)
        raise ValueError(f"Expected {name} to be {describe_type(annotation, low, high)}; got {shown}.")


def describe_type(annotation: Any, low: float, high: float) -> str:
    """Return a type and its range in words, such as "an integer in [1, 8]"."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        return " or ".join(describe_type(argument, low, high) for argument in arguments)
    if origin in (tuple, Sequence):
        length = len(arguments) if origin is tuple else f"up to {MAX_SEQUENCE_LENGTH}"
        return f"a list of {length} items, each {describe_type(arguments[0], low, high)}"
    if origin is dict:
        return f"a mapping, each value {describe_type(arguments[1], low, high)}"
    if annotation in (int, float):
        bounds = f" in [{low:,}, {high:,}]" if math.isfinite(low) or math.isfinite(high) else ""
        return ("an integer" if annotation is int else "a number") + bounds
    names = {bool: "true or false", str: "a string", NoneType: "null", Any: "of any type"}
    return names.get(annotation) or f"a {annotation.__name__}"


def _is_valid(value: Any, annotation: Any, low: float, high: float) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin in (Union, UnionType):
        return any(_is_valid(value, argument, low, high) for argument in arguments)
    if origin in (tuple, Sequence):
        return (
            isinstance(value, list | tuple | nn.ModuleList)
            and (len(value) == len(arguments) if origin is tuple else len(value) <= MAX_SEQUENCE_LENGTH)
            and all(_is_valid(item, arguments[0], low, high) for item in value)
        )
    if origin is dict:
        return isinstance(value, Mapping) and all(_is_valid(item, arguments[1], low, high) for item in value.values())
    if annotation in (int, float):
        is_number = isinstance(value, Integral if annotation is int else Real) and not isinstance(value, bool)
        return is_number and low <= value <= high and abs(value) != math.inf
    if getattr(annotation, "_is_protocol", False):
        return _has_stage_signature(value, annotation)
    return annotation is Any or isinstance(value, annotation)


def _has_stage_signature(stage: Any, protocol: Any) -> bool:
    """Compare a built-in stage's ``forward`` annotations with the protocol's. A user's stage may have none."""
    if not isinstance(stage, nn.Module) or (hasattr(protocol, "setup") and not hasattr(stage, "setup")):
        return False
    if not is_builtin(type(stage)):
        return True
    actual, expected = (list(get_type_hints(owner.forward).values()) for owner in (type(stage), protocol))
    return actual[-1] == expected[-1] and expected[0] in (actual[0], *get_args(actual[0]))


def is_builtin(stage_class: type) -> bool:
    """Return whether this package defines ``stage_class``."""
    return stage_class.__module__.startswith("textcrf_torch.")
