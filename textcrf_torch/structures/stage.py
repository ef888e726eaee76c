"""The base class of the detector's replaceable parts, and the registry of their type names."""

from dataclasses import dataclass, field
from typing import Any, Self, dataclass_transform

from torch import Tensor, nn

from textcrf_torch.structures.settings import check_setting, is_builtin, setting
from textcrf_torch.structures.targets import AssignedTargets

# Separate registries keep a user's class from replacing a built-in one, whatever the import order.
BUILTIN_STAGES: dict[str, type[nn.Module]] = {}
USER_STAGES: dict[str, type[nn.Module]] = {}


def get_qualified_name(stage_class: type) -> str:
    """Return ``module.Class``, the type name of a user's stage whose class name is reserved."""
    return f"{stage_class.__module__}.{stage_class.__name__}"


def register_stage(stage_class: type[nn.Module]) -> None:
    """Make ``stage_class`` available as a ``type`` in settings."""
    if is_builtin(stage_class):
        BUILTIN_STAGES[stage_class.__name__] = stage_class
    else:
        USER_STAGES[stage_class.__name__] = USER_STAGES[get_qualified_name(stage_class)] = stage_class


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field, setting))
class Stage(nn.Module):
    """A module whose annotated class attributes are its settings, and whose class name is its ``type`` in configs."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False, kw_only=True)
        register_stage(cls)

    def __new__(cls, **settings: Any) -> Self:
        stage = super().__new__(cls)
        nn.Module.__init__(stage)  # Must precede the dataclass's assignments, since a field may be a module.
        return stage

    def __setattr__(self, name: str, value: Any) -> None:
        check_setting(self, name, value)
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, list | tuple) and value and isinstance(value[0], nn.Module):
                setattr(self, name, nn.ModuleList(value))

    def setup(self, in_channels: int) -> int:
        """Build the layers for ``in_channels`` input features, and return the number of output features."""
        return in_channels

    def loss(self, output: Any, targets: AssignedTargets) -> dict[str, Tensor]:
        """Return the named loss terms for the ``output`` of ``forward``."""
        return {}

    def collect_statistics(self, output: Any, targets: AssignedTargets) -> tuple[Tensor, ...]:
        """Return one batch's arguments for ``prepare`` and ``calibrate``. Batches are concatenated along dim 0."""
        return ()

    def prepare(self, *args: Any, **kwargs: Any) -> None:
        """Fit the initial parameters before gradient descent, on the statistics of the training frames."""

    def calibrate(self, *args: Any, **kwargs: Any) -> None:
        """Fit calibration parameters after gradient descent, on the statistics of the validation frames."""
