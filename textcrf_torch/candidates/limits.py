"""The size limits on connected components, as a stage setting."""

from collections.abc import Mapping

from textcrf_torch.ops import ComponentLimits

MAX_LIMIT = 2**30
LIMITS_DESCRIPTION = (
    f"Size limits in pixels of the component's level, with the keys {', '.join(ComponentLimits._fields)}."
)


def parse_limits(limits: Mapping[str, int]) -> ComponentLimits:
    """Convert a ``limits`` setting, or raise a ValueError that names an unknown key."""
    if unknown := [str(key) for key in limits if key not in ComponentLimits._fields]:
        raise ValueError(f"Expected limits among {', '.join(ComponentLimits._fields)}; got {', '.join(unknown)}.")
    return ComponentLimits(**limits)
