"""A disk cache of rendered training images. Rendering costs ten times as much as augmenting, so it is done once."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from tqdm import tqdm

from textcrf_torch.labels import LabelledImage
from textcrf_torch.synthetic import Renderer

_SHARD_SIZE = 100
_MIN_ASPECT_RATIO = 0.7
_MAX_PNG_COLORS = 4096  # Flat graphics are stored losslessly, which keeps them free of JPEG noise.


def _write_shard(renderer: Renderer, directory: Path, seeds: range) -> None:
    """Write the images of ``seeds``, then their labels, whose presence marks the shard as complete."""
    names, samples = [], []
    for seed in seeds:
        sample = renderer(seed)
        image = Image.fromarray(sample.image)
        names.append(f"{seed:06}.{'png' if image.getcolors(_MAX_PNG_COLORS) else 'jpg'}")
        image.save(directory / names[-1], quality=93, subsampling=0, compress_level=1)
        samples.append((sample.quads, sample.ignore))
    quads, ignore = zip(*samples, strict=True)
    path = _get_shard_path(directory, seeds)
    temporary_path = path.with_suffix(".tmp.npz")
    offsets = np.cumsum([len(flags) for flags in ignore[:-1]], dtype=int)
    np.savez(temporary_path, names=names, offsets=offsets, quads=np.concatenate(quads), ignore=np.concatenate(ignore))
    temporary_path.replace(path)


def widen_quads(quads: np.ndarray) -> np.ndarray:
    """Extend ``quads (L,4,2)`` along their first edge to ``_MIN_ASPECT_RATIO``.

    Target assignment would take the tight quad of a single "1" for a vertical line, a few pixels high.
    """
    along, across = quads[:, 1] - quads[:, 0], quads[:, 3] - quads[:, 0]
    growth = (_MIN_ASPECT_RATIO * np.linalg.norm(across, axis=1) / np.linalg.norm(along, axis=1) - 1).clip(min=0)
    return quads + (growth[:, None] * along)[:, None] * np.array([[-0.5], [0.5], [0.5], [-0.5]], np.float32)


def _read_shard(path: Path) -> list[LabelledImage]:
    with np.load(path) as shard:
        quads, ignore = (np.split(rows, shard["offsets"]) for rows in (widen_quads(shard["quads"]), shard["ignore"]))
        rows = zip(shard["names"].tolist(), quads, ignore, strict=True)
    return [LabelledImage(path.with_name(name), lines, [""] * len(lines), flags) for name, lines, flags in rows]


def _get_shard_path(directory: Path, seeds: range) -> Path:
    return directory / f"{seeds.start:06}-{seeds.stop:06}.npz"


def render_dataset(cache: Path, count: int, backgrounds: Sequence[Path], workers: int = 0) -> list[LabelledImage]:
    """Return the rendered images of seeds 0 to ``count - 1``, rendering those that ``cache`` lacks.

    Args:
        cache: holds one subdirectory for each list of backgrounds.
        count: the number of images.
        backgrounds: photos without text.
        workers: the number of rendering processes; 0 renders in this process.
    """
    digest = hashlib.sha256("\n".join(path.name for path in backgrounds).encode()).hexdigest()
    directory = cache / digest[:8]
    directory.mkdir(parents=True, exist_ok=True)
    shards = [range(start, min(start + _SHARD_SIZE, count)) for start in range(0, count, _SHARD_SIZE)]
    if missing := [seeds for seeds in shards if not _get_shard_path(directory, seeds).exists()]:
        write_shard = partial(_write_shard, Renderer(backgrounds), directory)
        jobs = DataLoader(missing, None, num_workers=workers, collate_fn=write_shard)  # type: ignore[arg-type, var-annotated]
        for _ in tqdm(jobs, desc="Rendering", unit="shard", disable=None):
            pass
    return [image for seeds in shards for image in _read_shard(_get_shard_path(directory, seeds))]
