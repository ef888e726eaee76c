"""The recognizer's network: a convolutional stem, residual blocks along the line, and a two-level classifier.

It is convolutional throughout, and no layer reaches across ``GAP_TILES`` masked tiles. Lines can therefore be packed
side by side in one strip, and each still gets the result that it would get alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textcrf_torch import ops

HEIGHT = 32
TILE_WIDTH = 8  # A line's width is a whole number of tiles.
STEPS_PER_TILE = 2  # CTC time steps.
GAP_TILES = 2
GAP_COLUMNS = GAP_TILES * TILE_WIDTH // 2  # At the half resolution of ``normalize_contrast``.
NOISE_FLOOR = 0.02  # Limits the gain of contrast normalization, as a fraction of full scale.
CHROMA_GAIN = 1.5

_TRAINING_WINDOW_TILES = 64
_MIN_CJK_PROBABILITY = 0.003
_LUMA_WEIGHTS = 77 / 256, 150 / 256, 29 / 256


def convert_to_opponent(images: Tensor) -> Tensor:
    """Convert RGB or gray ``(N,1|3,H,W)`` in 0-255 to the gray, red-green and blue-yellow planes of a pyramid."""
    red, green, blue = images.float().expand(-1, 3, -1, -1).unbind(1)
    gray = (red * _LUMA_WEIGHTS[0]).add_(green, alpha=_LUMA_WEIGHTS[1]).add_(blue, alpha=_LUMA_WEIGHTS[2])
    red_green = (red - green).mul_(0.5).add_(128)
    blue_yellow = (red + green).mul_(-0.25).add_(blue, alpha=0.5).add_(128)
    return torch.stack([gray, red_green, blue_yellow], 1)


class LineFeatures(NamedTuple):
    embeddings: Tensor  # (N,tiles*STEPS_PER_TILE,D)
    attributes: Tensor  # (N,tiles,A) logits, to be averaged over a line; see ``LineAttributes``


class LineAttributes(NamedTuple):
    """Logits that describe a whole line."""

    inverted: Tensor  # (...) the line is rotated by 180 degrees
    vertical: Tensor  # (...) the glyphs are stacked, with the top of the column at the left
    script: Tensor  # (...,1+S) the alphabet's scripts or no text, then each unsupported script

    @classmethod
    def from_logits(cls, logits: Tensor) -> "LineAttributes":
        return cls(logits[..., 0], logits[..., 1], logits[..., 2:])


def normalize_contrast(images: Tensor, mask: Tensor) -> Tensor:
    """Standardize each column by the mean and deviation of the unmasked columns within ``GAP_TILES`` of it.

    Args:
        images: ``(N,3,HEIGHT,W)`` opponent colors in 0-255. Masked tiles may hold anything.
        mask: ``(N,W/TILE_WIDTH)`` bool.

    Returns:
        ``(N,8,HEIGHT/2,W/2)``, zero on masked tiles: 2x2 gray pixels, two colors, the mask and the contrast.
    """
    columns = mask[:, None, None, :, None].expand(-1, -1, -1, -1, TILE_WIDTH // 2).flatten(3)
    colors = images[:, 1:, ::2] + images[:, 1:, 1::2]  # On a CPU, this is several times as fast as avg_pool2d.
    planes = torch.cat([F.pixel_unshuffle(images[:, :1], 2), (colors[..., ::2] + colors[..., 1::2]) / 4], 1)
    planes = planes.sub_(128).div_(255).where(columns, 0)
    moments = torch.cat([planes.mean(2, keepdim=True), planes.square().mean(2, keepdim=True), columns.float()], 1)
    moments = F.avg_pool2d(moments, (1, 2 * GAP_COLUMNS + 1), 1, (0, GAP_COLUMNS))
    means, squares = (moments[:, :-1] / moments[:, -1:].clamp(min=1e-3)).chunk(2, 1)
    variances = (squares - means.square()).clamp(min=0)
    variance = variances[:, :4].mean(1, keepdim=True) + CHROMA_GAIN**2 * variances[:, 4:].sum(1, keepdim=True)
    deviation = (variance + NOISE_FLOOR**2).sqrt()
    constants = torch.cat([torch.ones_like(deviation), 4 * deviation], 1) * columns
    return torch.cat([(planes - means) * (columns / deviation), constants.expand(-1, -1, HEIGHT // 2, -1)], 1)


class ResidualBlock(nn.Module):
    """x + MLP(norm(depthwise convolution of x)), on ``(N,tiles,C)``."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, (1, 2 * GAP_TILES + 1), 1, (0, GAP_TILES), groups=channels)
        self.expansion = nn.Linear(channels, 2 * channels)
        self.projection = nn.Linear(2 * channels, channels)

    def forward(self, state: Tensor, mask: Tensor) -> Tensor:
        # The views are channels-last, so no permutation copies.
        mixed = self.convolution((state * mask[..., None])[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        mixed = F.layer_norm(mixed, mixed.shape[-1:])
        return state + self.projection(self.expansion(mixed[:, 0]).relu_())


class RecognitionNetwork(nn.Module):
    """Maps line images to CTC class probabilities.

    P(class) comes from ``base_classifier`` for the blank and the alphabetic classes. Its last output is P(CJK), which
    ``cjk_classifier`` divides among the CJK classes, so that only the time steps that need it pay for that layer.
    """

    def __init__(
        self,
        base_count: int,
        cjk_count: int,
        script_count: int,
        stem_channels: Sequence[int],
        hidden_channels: int,
        num_layers: int,
        embedding_channels: int,
    ) -> None:
        super().__init__()
        first, second, third = stem_channels
        self.stem = nn.Sequential(
            nn.Conv2d(8, first, 3, 1, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(first, second, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(second, third, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(third, third, 3, 1, 1),
            nn.ReLU(inplace=True),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self.stem:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.projection = nn.Linear(third * HEIGHT // TILE_WIDTH, hidden_channels)
        self.blocks = nn.ModuleList(ResidualBlock(hidden_channels) for _ in range(num_layers))
        self.embedding = nn.Linear(hidden_channels, STEPS_PER_TILE * embedding_channels)
        self.attribute_classifier = nn.Linear(hidden_channels, 3 + script_count)
        self.base_classifier = nn.Linear(embedding_channels, base_count + 1)
        self.cjk_classifier = nn.Linear(embedding_channels, cjk_count)

    def forward(self, images: Tensor, mask: Tensor) -> LineFeatures:
        """Encode ``images (N,3,HEIGHT,W)``, opponent colors in 0-255, where ``mask (N,W/TILE_WIDTH)`` is true."""
        planes = normalize_contrast(images.float(), mask)
        # With this padding, the ends of the image look like gaps.
        planes = F.pad(planes.type_as(self.projection.weight), (GAP_COLUMNS, GAP_COLUMNS))
        planes = planes.contiguous(memory_format=torch.channels_last)
        state = self.projection(self._apply_stem(planes))
        for block in self.blocks:
            state = block(state, mask)
        return self.project_state(state)

    def project_state(self, state: Tensor) -> LineFeatures:
        """Return the features of the last block's ``state (N,tiles,C)``."""
        state = F.layer_norm(state, state.shape[-1:])
        embeddings = self.embedding(state).unflatten(2, (STEPS_PER_TILE, -1)).flatten(1, 2)
        return LineFeatures(embeddings, self.attribute_classifier(state).float())

    def _apply_stem(self, planes: Tensor) -> Tensor:
        """Return ``(N,tiles,C)`` for ``planes`` that are padded by ``GAP_TILES`` at each end."""
        image_count, tile_width = planes.shape[0], TILE_WIDTH // 2
        tile_count = planes.shape[3] // tile_width - 2 * GAP_TILES
        if torch.is_grad_enabled() and not ops.is_padded(planes) and tile_count > 4 * _TRAINING_WINDOW_TILES:
            # On a CPU, the weight gradient of one wide image takes three times as long as that of its windows.
            step = tile_width * _TRAINING_WINDOW_TILES
            planes = F.pad(planes, (0, -tile_count * tile_width % step))
            windows = planes.unfold(3, step + 2 * GAP_TILES * tile_width, step).movedim(3, 1).flatten(0, 1)
            maps = self.stem(windows.contiguous(memory_format=torch.channels_last))[..., GAP_TILES:-GAP_TILES]
            return maps.permute(0, 3, 2, 1).reshape(image_count, -1, self.projection.in_features)[:, :tile_count]
        return self.stem(planes)[..., GAP_TILES:-GAP_TILES].permute(0, 3, 2, 1).flatten(2)

    def compute_log_probabilities(self, embeddings: Tensor) -> Tensor:
        """Return ``(...,classes)`` from ``embeddings (...,D)``."""
        base = self.base_classifier(embeddings).float().log_softmax(-1)
        return torch.cat([base[..., :-1], base[..., -1:] + self.cjk_classifier(embeddings).float().log_softmax(-1)], -1)

    def compute_ctc_loss(self, embeddings: Tensor, step_counts: Tensor, tokens: Tensor) -> Tensor:
        """Return ``(N,)``, the negative log-likelihood of each line's text, or 0 where it cannot fit the line.

        Args:
            embeddings: ``(N,T,D)``.
            step_counts: ``(N,)``, the valid time steps of each line.
            tokens: ``(N,S)`` classes, padded with the blank at the end.
        """
        step_count, cjk_index = embeddings.shape[1], self.base_classifier.out_features - 1
        # CTC runs over each line's own classes alone: column 0 is the blank, and column k + 1 is token k.
        classes = F.pad(tokens, (1, 0))[:, None].expand(-1, step_count, -1)
        base = self.base_classifier(embeddings).float().log_softmax(2)
        valid = torch.arange(step_count, device=tokens.device) < step_counts[:, None]
        # The CJK classifier costs more than the rest of the loss. Where P(CJK) is negligible, it counts as uniform.
        has_cjk = (tokens >= cjk_index).any(1, keepdim=True)
        steps = (valid & has_cjk & (base[..., -1] > math.log(_MIN_CJK_PROBABILITY))).nonzero(as_tuple=True)
        cjk = self.cjk_classifier(embeddings[steps]).log_softmax(1).gather(1, (classes[steps] - cjk_index).clamp(min=0))
        uniform = base.new_full(classes.shape, -math.log(max(self.cjk_classifier.out_features, 1)))
        selected = base.gather(2, classes.clamp(max=cjk_index))
        selected = selected + uniform.index_put(steps, cjk.float()) * (classes >= cjk_index)
        columns = (tokens[:, :, None] == tokens[:, None]).byte().argmax(2) + 1  # Equal tokens share a column.
        # ctc_loss has the right gradient only for normalized input, so the normalizer is removed and added back.
        normalizers = selected.logsumexp(2)
        losses = F.ctc_loss(
            (selected - normalizers[..., None]).transpose(0, 1),
            columns,
            step_counts,
            tokens.count_nonzero(1),
            reduction="none",
            zero_infinity=True,
        )
        repeat_counts = ((tokens[:, 1:] == tokens[:, :-1]) & (tokens[:, 1:] > 0)).sum(1)
        return (losses - (normalizers * valid).sum(1)) * (tokens.count_nonzero(1) + repeat_counts <= step_counts)
