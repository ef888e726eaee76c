"""Conversion between stages and plain settings, such as ``{"type": "Niblack", "margin": 6}``.

A type is looked up among the registered stages and never imported, so a config or weights file runs no code.
"""

import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from textcrf_torch.serialization.migrations import NEW_TYPES, migrate_settings
from textcrf_torch.structures.settings import is_builtin
from textcrf_torch.structures.stage import BUILTIN_STAGES, USER_STAGES, get_qualified_name


class _ConfigLoader(yaml.SafeLoader):
    """Reads ``1e-4`` as a float, as LightningCLI does. YAML 1.1 requires a decimal point."""


_ConfigLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None)


def _list_parameters(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a class's ``__init__``, without ``self``."""
    parameters = list(inspect.signature(constructor.__init__).parameters.values())[1:]  # type: ignore[misc]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def call_constructor[Instance](constructor: Callable[..., Instance], settings: Mapping[str, Any]) -> Instance:
    """Return ``constructor(**settings)``, or raise a ValueError that names an unknown or missing setting."""
    parameters = _list_parameters(constructor)
    for name, value in settings.items():
        if name not in parameters:
            choices = ", ".join(parameters) or "none"
            raise ValueError(f"{constructor.__name__} has no setting {name} (got {value!r}); it has: {choices}.")
    if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in settings]:
        raise ValueError(f"{constructor.__name__} requires a value for {', '.join(missing)}.")
    return constructor(**settings)


def build_stages(settings: Any) -> Any:
    """Migrate ``settings``, and replace each mapping that has a ``type`` with the stage that it describes."""
    return _build_stages(migrate_settings(settings))


def _build_stages(settings: Any) -> Any:
    if isinstance(settings, list):
        return [_build_stages(item) for item in settings]
    if not isinstance(settings, dict):
        return settings
    options = {key: _build_stages(value) for key, value in settings.items() if key != "type"}
    if "type" not in settings:
        return options
    stage_classes, name = USER_STAGES | BUILTIN_STAGES, str(settings["type"])
    if name not in stage_classes:
        choices = ", ".join(sorted(BUILTIN_STAGES))
        raise ValueError(f"unknown stage {name!r}: import the module that defines it, or use one of {choices}")
    return call_constructor(stage_classes[name], options)


def _get_type_name(stage_class: type) -> str:
    name = stage_class.__name__
    is_reserved = name in BUILTIN_STAGES or name in NEW_TYPES
    return get_qualified_name(stage_class) if is_reserved and not is_builtin(stage_class) else name


def describe_stages(value: Any) -> Any:
    """Invert ``build_stages``, with every default written out."""
    if isinstance(value, list | tuple | nn.ModuleList):
        return [describe_stages(item) for item in value]
    if isinstance(value, nn.Module):
        settings = {name: describe_stages(getattr(value, name)) for name in _list_parameters(type(value))}
        return {"type": _get_type_name(type(value))} | settings
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return copy.deepcopy(value)


def get_config_path(name: str | Path) -> Path:
    """Return the path of the bundled config called ``name``, or else ``name`` as a path."""
    # The directory is inside an installed package, and next to the package in a checkout.
    bundled = (parent / "configs" / f"{name}.yaml" for parent in Path(__file__).parents[1:3])
    return next((path for path in bundled if str(name).isidentifier() and path.is_file()), Path(name))


def read_config(name: str | Path) -> dict[str, Any]:
    """Return the detector's format 2 settings from a bundled training config or a YAML file."""
    try:
        config = yaml.load(get_config_path(name).read_bytes(), _ConfigLoader)
        return migrate_settings(dict(config["model"]["detector"]))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Expected {name} to be a YAML config with a model.detector section ({error}).") from error
