"""The settings of a dense or convolutional layer that the kernels need besides its weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class LayerConfig(NamedTuple):
    """The stride and padding of a layer, and whether a ReLU follows it."""

    stride_y: int = 1
    stride_x: int = 1
    padding_y: int = 0
    padding_x: int = 0
    relu: int = 0

    @classmethod
    def split_values(cls, values: list[int]) -> list["LayerConfig"]:
        """Parse the concatenated configs of several layers, the form in which an operator receives them."""
        return [cls(*values[k : k + len(cls._fields)]) for k in range(0, len(values), len(cls._fields))]

    def compute_output_shape(
        self, shape: Sequence[int], weight: Sequence[int], extra_count: int = 0
    ) -> tuple[int, ...]:
        """Return the output shape for an input of ``shape`` and a ``weight`` shape, or raise: kernels trust it."""
        if len(weight) == 2 and math.prod(shape) % (weight[1] - extra_count) == 0:
            return math.prod(shape) // (weight[1] - extra_count), weight[0]
        if len(weight) == len(shape) == 4 and shape[3] == weight[1] and not extra_count:
            height = (shape[1] + 2 * self.padding_y - weight[2]) // self.stride_y + 1
            width = (shape[2] + 2 * self.padding_x - weight[3]) // self.stride_x + 1
            return shape[0], height, width, weight[0]
        raise ValueError(f"Input shape {tuple(shape)} is incompatible with weight shape {tuple(weight)}.")
