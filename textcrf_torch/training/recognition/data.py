"""Rendered and real crops as Lightning data."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader

from textcrf_torch.media.images import IMAGE_SUFFIXES, read_image
from textcrf_torch.ocr.alphabet import Alphabet
from textcrf_torch.synthetic.crops.atlas import build_atlas
from textcrf_torch.synthetic.crops.compositing import Compositor
from textcrf_torch.synthetic.crops.corpus import TextSource, build_sources, list_characters, read_sentences
from textcrf_torch.synthetic.crops.typesetting import Typesetter
from textcrf_torch.training.recognition.batches import (
    GROUP_SIZE,
    CropBatch,
    RealCropSampler,
    SyntheticCropSampler,
    concatenate_batches,
)
from textcrf_torch.training.recognition.crops import LabeledCrop, read_crops
from textcrf_torch.training.splits import VALIDATION_FRACTION, split_validation

# The width of a batch's crops, and its relative frequency among batches of rendered text.
_WIDTH_WEIGHTS = {64: 0.13, 128: 0.32, 256: 0.4, 512: 0.15}
_MAX_REAL_WIDTH = 2048
_VALIDATION_BATCH_SIZE = 256


class RecognizerData(lightning.LightningDataModule):
    """Train on rendered text and augmented real crops, and validate on held-out real crops.

    A batch is made on the training device, and depends only on the seed, the step and the rank.

    Args:
        root: the directory that the other paths are relative to.
        sources: real crops, as ``read_crops`` takes them.
        validation: the fraction of each source that is held out.
        sentences: a directory of ``LANGUAGE.txt`` files with text to render. With none, only real crops are used.
        words: an English word list, one a line.
        fonts: directories of font files, searched recursively.
        backgrounds: directories of text-free photos.
        real_fraction: the fraction of each batch that is real, if there is also rendered text.
        batch_width: the total width of a batch's crops in pixels; 256 is one line of average length.
        steps: the number of batches in an epoch.
        corpus_size: about how many words each generated kind of text has.
        workers: processes that rasterize the fonts.
    """

    def __init__(
        self,
        root: Path = Path("."),
        sources: list[str] | None = None,
        validation: float = VALIDATION_FRACTION,
        sentences: str | None = None,
        words: str | None = None,
        fonts: list[str] | None = None,
        backgrounds: list[str] | None = None,
        real_fraction: float = 0.06,
        batch_width: int = 8192,
        steps: int = 1000,
        corpus_size: int = 60_000,
        workers: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not sources and not sentences:
            raise ValueError("Expected training data: give sources, or sentences and fonts.")
        self.root, self.sources, self.validation = Path(root), sources or [], validation
        self.sentences, self.words, self.fonts, self.backgrounds = sentences, words, fonts or [], backgrounds or []
        self.real_fraction = real_fraction if sentences else 1.0
        self.batch_width, self.steps, self.corpus_size = batch_width, steps, corpus_size
        self.workers, self.seed = workers, seed
        self.synthetic_sampler: SyntheticCropSampler | None = None
        self.real_sampler: RealCropSampler | None = None

    @cached_property
    def splits(self) -> tuple[list[LabeledCrop], list[LabeledCrop]]:
        """The real training crops and the validation crops."""
        splits = [split_validation(read_crops(self.root / source), self.validation) for source in self.sources]
        return [crop for crops, _ in splits for crop in crops], [crop for _, crops in splits for crop in crops]

    @cached_property
    def text_sources(self) -> list[TextSource]:
        if not self.sentences:
            return []
        words = (self.root / self.words).read_text("utf-8").split() if self.words else []
        return build_sources(read_sentences(self.root / self.sentences), words, self.corpus_size, self.seed)

    def list_characters(self) -> str:
        """Return the alphabet for a new recognizer: that of the rendered text, or else that of the real crops."""
        return list_characters(self.text_sources) or "".join(
            {letter for crop in self.splits[0] for letter in crop.text}
        )

    def _find_files(self, directories: Sequence[str], suffixes: Sequence[str] | set[str]) -> list[Path]:
        paths = {path.resolve() for directory in directories for path in (self.root / directory).rglob("*")}
        return sorted(path for path in paths if path.suffix.lower() in suffixes and path.is_file())

    def build_samplers(self, alphabet: Alphabet) -> None:
        """Rasterize the fonts and load the crops, unless that has been done."""
        if self.text_sources and not self.synthetic_sampler:
            atlas = build_atlas(self._find_files(self.fonts, (".otf", ".ttc", ".ttf")), self.text_sources, self.workers)
            paths = self._find_files(self.backgrounds, set(IMAGE_SUFFIXES))
            compositor = Compositor([torch.tensor(read_image(path)).permute(2, 0, 1) for path in paths])
            self.synthetic_sampler = SyntheticCropSampler(Typesetter(atlas, self.text_sources, alphabet), compositor)
        if self.sources and not self.real_sampler:
            self.real_sampler = RealCropSampler(self.splits[0], alphabet)

    def sample_batch(self, index: int, device: torch.device) -> CropBatch:
        """Return training batch number ``index``. ``build_samplers`` must have run."""
        random = Random(f"{self.seed} {index}")
        generator = torch.Generator(device).manual_seed(random.getrandbits(63))
        real, weights = self.real_sampler, _WIDTH_WEIGHTS
        if real and not self.synthetic_sampler:
            widths = [2**power for power in range(6, _MAX_REAL_WIDTH.bit_length())]
            weights = {width: len(real.get_index_range(width)) * width for width in widths}
        [width] = random.choices(list(weights), list(weights.values()))
        group_count = max(self.batch_width // (width * GROUP_SIZE), 1)
        real_count = 0
        if real and real.get_index_range(width):
            # Each real crop is drawn about equally often, whatever its width.
            frequency = len(real.get_index_range(width)) / len(real.widths) * width / 128 / weights[width]
            fraction = self.real_fraction * min(frequency, 2) if self.synthetic_sampler else 1
            real_count = min(int(group_count * fraction + random.random()), group_count)
        counts = (self.synthetic_sampler, group_count - real_count), (real, real_count)
        return concatenate_batches(
            [sampler.to(device)(count, width, generator) for sampler, count in counts if sampler and count]
        )

    def train_dataloader(self) -> DataLoader[Any]:
        """Yield placeholders; the module calls ``sample_batch``."""
        return DataLoader(range(self.steps), batch_size=None)  # type: ignore[arg-type]

    def val_dataloader(self) -> list[DataLoader[LabeledCrop]]:
        crops = self.splits[1]
        return [DataLoader(crops, _VALIDATION_BATCH_SIZE, collate_fn=list)] if crops else []  # type: ignore[arg-type]
