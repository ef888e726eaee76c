"""Train the stroke network on rendered lines: ``python -m textcrf_torch.training.strokes BACKGROUNDS... OUTPUT``."""

import argparse
from datetime import timedelta
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.utils.data import DataLoader

from textcrf_torch.labels import read_labels
from textcrf_torch.masks.network import StrokeNetwork
from textcrf_torch.masks.tiles import Tiles
from textcrf_torch.ops.crops import build_color_pyramid
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.synthetic import Renderer, Sample
from textcrf_torch.training.optimizer import build_optimizer_config
from textcrf_torch.training.splits import VALIDATION_FRACTION, split_validation

_MAX_TILES_PER_IMAGE = 12
_SEED_STYLES = "overlay", "scene", "overlay", None  # By seed modulo 4; None is a random style.
_INVERSION_PROBABILITY = 0.15  # Of the luma plane; it is low because real outlines are mostly dark.


def extract_tiles(sample: Sample) -> Tensor:
    """Return ``(T,5,H,W)`` uint8 tiles of lines jittered like detections: three color planes, stroke and overlay."""
    x, y, cos, sin, length, height = RotatedBoxes.from_quads(torch.from_numpy(sample.quads[~sample.ignore]))
    x, y = (value + 0.06 * height * torch.randn_like(value) for value in (x, y))
    lines = RotatedBoxes(x, y, cos, sin, length + 0.4 * height, height * (1 + 0.6 * torch.rand_like(height)))
    tiles = Tiles.from_lines(lines, torch.zeros(len(height), dtype=torch.long))
    images = [torch.from_numpy(sample.image.copy()).permute(2, 0, 1)]
    images += [255 * torch.from_numpy(mask)[None].byte() for mask in (sample.stroke, sample.overlay)]
    planes = torch.cat([tiles.sample_pixels(*build_color_pyramid(image[None]))[:, : len(image)] for image in images], 1)
    # Tall lines are rare but hold most of the pixels of a mask, so they are preferred.
    selected = (tiles.cores.height * torch.rand(len(planes))).argsort(descending=True)[:_MAX_TILES_PER_IMAGE]
    return planes[selected].round().byte()


def _render_tiles(renderer: Renderer, seeds: list[int]) -> Tensor:
    torch.manual_seed(seeds[0])
    return torch.cat([extract_tiles(renderer(seed, _SEED_STYLES[seed % len(_SEED_STYLES)])) for seed in seeds])


def render_tile_dataset(backgrounds: list[Path], image_count: int, workers: int) -> Tensor:
    """Return the ``extract_tiles`` of ``image_count`` images, rendered in ``workers`` processes."""
    render_tiles = partial(_render_tiles, Renderer(backgrounds))
    jobs = DataLoader(range(image_count), 50, num_workers=workers, collate_fn=render_tiles)  # type: ignore[arg-type, var-annotated]
    return torch.cat([tiles.clone() for tiles in jobs])  # The copy releases the worker's shared memory.


class StrokeTraining(lightning.LightningModule):
    """Train ``network`` on batches of indices into ``tiles (N,5,H,W)``, which stay on the device."""

    tiles: Tensor

    def __init__(self, network: StrokeNetwork, tiles: Tensor) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("tiles", tiles, persistent=False)

    def training_step(self, indices: Tensor) -> Tensor:
        tiles, targets = self.tiles[indices].float().split(3, 1)
        signs = torch.randint(2, (len(tiles), 3, 1, 1), device=self.device) * 2 - 1
        signs[:, 0] = torch.where(torch.rand_like(tiles[:, 0, :1, :1]) < _INVERSION_PROBABILITY, -1, 1)
        logits = self.network(tiles * signs, torch.arange(len(tiles), device=self.device))
        loss = F.binary_cross_entropy_with_logits(logits, torch.cat([targets, targets[:, :1]], 1) / 255)
        self.log("loss", loss, prog_bar=True, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return build_optimizer_config(self, learning_rate=6e-3, weight_decay=0.02)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backgrounds", type=Path, nargs="+", help="labelled datasets without text")
    parser.add_argument("output", type=Path)
    parser.add_argument("--validation", type=float, default=VALIDATION_FRACTION, help="the fraction not to render on")
    parser.add_argument("--images", type=int, default=9000)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-seconds", type=float, help="end the schedule after this time, if epochs remain")
    parser.add_argument("--workers", type=int, default=0, help="the number of rendering processes")
    parser.add_argument("--cache", type=Path, help="a .npy file of tiles, which is written if it does not exist")
    parser.add_argument("--weights", type=Path, help="a weights file to start from")
    return parser


def load_tiles(args: argparse.Namespace) -> Tensor:
    """Return the tiles in ``args.cache``, or render them."""
    if args.cache and args.cache.exists():
        return torch.from_numpy(np.load(args.cache))
    splits = [split_validation(read_labels(path), args.validation)[0] for path in args.backgrounds]
    tiles = render_tile_dataset([labelled.image for split in splits for labelled in split], args.images, args.workers)
    if args.cache:
        np.save(args.cache, tiles.numpy())
    return tiles


def main(argv: list[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    tiles = load_tiles(args)
    lightning.seed_everything(0)
    network = StrokeNetwork.pretrained(args.weights) if args.weights else StrokeNetwork()
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        max_time=timedelta(seconds=args.max_seconds) if args.max_seconds else None,
        devices=1,
        precision="bf16-mixed" if torch.cuda.is_available() else "32-true",  # Most CPUs only emulate bfloat16.
        logger=False,
        enable_checkpointing=False,
    )
    indices = DataLoader(range(len(tiles)), args.batch_size, shuffle=True)  # type: ignore[arg-type, var-annotated]
    trainer.fit(StrokeTraining(network, tiles), indices)
    print(f"Trained for {trainer.global_step} steps on {len(tiles)} tiles.")
    network.save(args.output)


if __name__ == "__main__":
    main()
