"""Labelled datasets as a Lightning data module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import lightning
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, DistributedSampler, default_collate

from textcrf_torch.labels import LabelledImage, read_labels
from textcrf_torch.media.images import read_image
from textcrf_torch.structures.settings import check_value
from textcrf_torch.training.augment import Augment
from textcrf_torch.training.distortion import Distortion, distort_frames
from textcrf_torch.training.examples import Example, as_example, load_example
from textcrf_torch.training.rendered import render_dataset
from textcrf_torch.training.splits import VALIDATION_FRACTION, split_validation

Examples = tuple[Tensor | Sequence[Tensor], Sequence[Mapping[str, Tensor]]]

_MAX_CACHED_DATASET_SIZE = 1000  # An image of a larger dataset recurs too seldom to be worth caching.


@dataclass(frozen=True)
class Source:
    """A labelled directory or file under the data root, and its relative sampling weight."""

    path: str
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_value(f"the weight of {self.path}", self.weight, float, low=0)


class View(NamedTuple):
    """A cropped example, and the distortion that its frame has yet to receive."""

    example: Example
    distortion: Distortion = Distortion()


class PaddedTargets:
    """A sequence of B targets stored as two tensors, so that a batch takes two transfers to the device, not 2B.

    Args:
        quads: ``(B,T,4,2)``. Padding quads have zero size and match nothing.
        ignore: ``(B,T)`` bool.
        distortions: one for each frame, until ``apply_distortions`` has applied them.
    """

    def __init__(self, quads: Tensor, ignore: Tensor, distortions: Sequence[Distortion] = ()) -> None:
        self.quads = quads
        self.ignore = ignore
        self.distortions = distortions

    def __len__(self) -> int:
        return len(self.quads)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {"quads": self.quads[index], "ignore": self.ignore[index]}

    def to(self, device: torch.device) -> Self:
        quads, ignore = (part.to(device, non_blocking=part.is_pinned()) for part in (self.quads, self.ignore))
        return type(self)(quads, ignore, self.distortions)

    def pin_memory(self) -> Self:
        return type(self)(self.quads.pin_memory(), self.ignore.pin_memory(), self.distortions)


def collate_images(examples: list[Example]) -> Examples:
    """Return lists of frames of any size and of their targets."""
    return [frame for frame, _ in examples], [target for _, target in examples]


def collate_views(views: list[View]) -> tuple[Tensor, PaddedTargets]:
    """Stack frames of one size into ``(B,3,H,W)``, and pad their targets."""
    frames, targets = collate_images([view.example for view in views])
    quads, ignore = (pad_sequence([target[key] for target in targets], batch_first=True) for key in ("quads", "ignore"))
    return default_collate(list(frames)), PaddedTargets(quads, ignore, [view.distortion for view in views])


def apply_distortions(batch: Examples) -> Examples:
    """Finish the augmentation of a batch from ``collate_views``, on its device. Any other batch is unchanged."""
    frames, targets = batch
    if not isinstance(targets, PaddedTargets) or not targets.distortions:
        return batch
    return distort_frames(frames, targets.distortions), PaddedTargets(targets.quads, targets.ignore)


class ImageDataset(Dataset[Example]):
    """Labelled images without augmentation."""

    def __init__(self, images: list[LabelledImage]) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Example:
        return load_example(self.images[index])


class ViewDataset(Dataset[View]):
    """Augmented views sampled from weighted datasets. A view depends only on ``seed`` and its index."""

    def __init__(
        self,
        datasets: list[list[LabelledImage]],
        weights: list[float],
        augment: Augment,
        seed: int,
        view_count: int,
        max_cache_bytes: float,
    ) -> None:
        self.datasets = datasets
        self.probabilities = np.array(weights) / sum(weights)
        self.augment = augment
        self.seed = seed
        self.view_count = view_count
        self._free_cache_bytes = max_cache_bytes
        self._cache: dict[Path, Image.Image] = {}

    def __len__(self) -> int:
        return self.view_count

    def __getitem__(self, index: int) -> View:
        rng = np.random.default_rng([self.seed, index])
        dataset = self.datasets[rng.choice(len(self.datasets), p=self.probabilities)]
        labelled = dataset[rng.integers(len(dataset))]
        if (image := self._cache.get(labelled.image)) is None:
            image = Image.fromarray(read_image(labelled.image))
            if len(dataset) <= _MAX_CACHED_DATASET_SIZE and self._free_cache_bytes > 0:
                self._cache[labelled.image] = image
                self._free_cache_bytes -= 4 * image.width * image.height
        example = as_example(*self.augment(image, labelled.quads, labelled.ignore, rng))
        return View(example, self.augment.sample_distortion(rng))


class TextData(lightning.LightningDataModule):
    """Train on augmented views of labelled images, and validate on held-out images without augmentation.

    Args:
        root: the directory that ``sources`` and ``backgrounds`` are relative to.
        sources: labelled datasets, in any format of ``textcrf_torch.labels``.
        validation: the fraction of each source that is held out.
        rendered: the number of synthetic images, which are stored under ``cache``.
        rendered_weight: their sampling weight, on the scale of the sources' weights.
        backgrounds: one or more labelled datasets without text, to render on. Held-out images are excluded.
        views: the number of views in an epoch. Each epoch has new ones.
        augment: the view generator. With ``None``, an epoch is every training image once, regardless of the weights.
        workers: the number of loading and rendering processes.
        memory_cache_gib: the limit on decoded images in memory, summed over the workers.
    """

    def __init__(
        self,
        root: Path = Path("."),
        sources: list[Source] | None = None,
        validation: float = VALIDATION_FRACTION,
        rendered: int = 0,
        rendered_weight: float = 1.0,
        backgrounds: list[str] | str | None = None,
        cache: Path = Path("runs/rendered"),
        views: int = 8000,
        augment: Augment | None = Augment(),  # noqa: B008  (it is frozen)
        batch_size: int = 8,
        workers: int = 0,
        seed: int = 0,
        memory_cache_gib: float = 4.0,
    ) -> None:
        super().__init__()
        if not sources and not rendered:
            raise ValueError(f"Expected sources or rendered > 0; got sources={sources}, rendered={rendered}.")
        for name, value in (("views", views), ("batch_size", batch_size)):
            check_value(name, value, int, low=1)
        for name, value in (("rendered", rendered), ("workers", workers), ("seed", seed)):
            check_value(name, value, int, low=0)
        check_value("rendered_weight", rendered_weight, float, low=0)
        check_value("memory_cache_gib", memory_cache_gib, float, low=0)
        self._weights = [source.weight for source in sources or []] + [rendered_weight] * bool(rendered)
        if augment and not any(self._weights):
            raise ValueError(f"Expected a positive source weight or rendered_weight; got {self._weights}.")
        self.root = Path(root)
        self.sources = sources or []
        self.validation = validation
        self.rendered = rendered
        self.rendered_weight = rendered_weight
        self.backgrounds = [backgrounds] if isinstance(backgrounds, str) else backgrounds or []
        self.cache = Path(cache)
        self.views = views
        self.augment = augment
        self.batch_size = batch_size
        self.workers = workers
        self.seed = seed
        self.memory_cache_gib = memory_cache_gib

    def _read_splits(self, path: str) -> tuple[list[LabelledImage], list[LabelledImage]]:
        return split_validation(read_labels(self.root / path), self.validation)

    @cached_property
    def _rendered_images(self) -> list[LabelledImage]:
        backgrounds = [labelled.image for path in self.backgrounds for labelled in self._read_splits(path)[0]]
        return render_dataset(self.cache, self.rendered, backgrounds, self.workers)

    def prepare_data(self) -> None:
        if self.rendered:
            _ = self._rendered_images

    @cached_property
    def splits(self) -> list[tuple[list[LabelledImage], list[LabelledImage]]]:
        """The training and validation images of each source. Rendered images validate only if there is no source."""
        splits = [self._read_splits(source.path) for source in self.sources]
        if self.rendered:
            splits.append(split_validation(self._rendered_images, 0 if splits else self.validation))
        return splits

    def train_dataloader(self) -> DataLoader[Example] | DataLoader[View]:
        datasets = [training_images for training_images, _ in self.splits]
        if not self.augment:
            images = ImageDataset([labelled for dataset in datasets for labelled in dataset])
            return DataLoader(images, self.batch_size, True, num_workers=self.workers, collate_fn=collate_images)
        cache_bytes = self.memory_cache_gib * 2**30 / max(self.workers, 1)
        views = ViewDataset(datasets, self._weights, self.augment, self.seed, self.views, cache_bytes)
        world_size, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        return DataLoader(
            views,
            self.batch_size,
            sampler=_EpochSampler(views, world_size, rank),
            num_workers=self.workers,
            collate_fn=collate_views,
            pin_memory=bool(self.trainer and self.trainer.strategy.root_device.type == "cuda"),
            persistent_workers=self.workers > 0,
        )

    def on_after_batch_transfer(self, batch: Examples, dataloader_idx: int) -> Examples:
        return apply_distortions(batch)

    def val_dataloader(self) -> list[DataLoader[Example]]:
        """Return one loader for each source that has validation images."""
        return [DataLoader(ImageDataset(images), collate_fn=collate_images) for _, images in self.splits if images]


class _EpochSampler(DistributedSampler[int]):
    """Yield this rank's view indices, which no other epoch uses, so that a resumed run sees the same views."""

    def __iter__(self) -> Iterator[int]:
        start = self.epoch * self.total_size
        return iter(range(start + self.rank, start + self.total_size, self.num_replicas))
