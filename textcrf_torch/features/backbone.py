"""The caller's feature map as block features."""

import torch
from torch import nn

from textcrf_torch.structures import Blocks, Stage, setting


class BackboneFeatures(Stage):
    """Add a linear projection of ``features=``, averaged over each block's box, to the block's features.

    The projection is initialized to zero, so adding this stage does not change a trained detector's output.
    """

    channels: int = setting("The channel count of `features=`.", low=1, high=65536)

    def setup(self, in_channels: int) -> int:
        self.project = nn.Linear(self.channels, in_channels, bias=False)
        nn.init.zeros_(self.project.weight)
        return in_channels

    def forward(self, blocks: Blocks) -> Blocks:
        from torchvision.ops import roi_align  # Slow to import, and no preset needs it.

        maps, layout = blocks.pyramid.backbone, blocks.pyramid.layout
        if maps is None or maps.shape[1] != self.channels:
            actual = None if maps is None else tuple(maps.shape)
            raise ValueError(f"this detector needs features= of shape (B,{self.channels},h,w); got {actual}")
        x1, y1, x2, y2 = blocks.boxes.unbind(1)
        scale_x, scale_y = maps.shape[3] / layout.width, maps.shape[2] / layout.height
        regions = torch.stack([blocks.rows.frame, x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y], 1)
        pooled = roi_align(maps.float(), regions, 1, sampling_ratio=3, aligned=True).flatten(1)
        return blocks._replace(features=blocks.features + self.project(pooled.type_as(self.project.weight)))
