"""Splitting a labeled set into training and validation items."""

from collections.abc import Sequence

VALIDATION_FRACTION = 0.12  # Of each set; the shipped weights were not trained on it.
_MAX_RUN_COUNT = 4


def split_validation[Item](
    items: Sequence[Item], fraction: float = VALIDATION_FRACTION
) -> tuple[list[Item], list[Item]]:
    """Return the training items and the validation items, which are `fraction` of `items`.

    Adjacent files often show the same scene, so the validation items are a few contiguous, evenly spaced runs.
    """
    if not 0 <= fraction < 1:
        raise ValueError(f"Expected 0 <= validation < 1; got validation={fraction}.")
    count = min(max(round(len(items) * fraction), fraction > 0), len(items) - 1)
    run_count = min(_MAX_RUN_COUNT, count) if 0 < 2 * count <= len(items) else 1
    indices = {(k % run_count + 1) * len(items) // run_count - 1 - k // run_count for k in range(count)}
    training = [item for index, item in enumerate(items) if index not in indices]
    return training, [items[index] for index in sorted(indices)]
