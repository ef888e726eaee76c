"""The detector as a LightningModule."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import lightning
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from textcrf_torch.detector import Detections, TextDetector
from textcrf_torch.detector.inputs import Frames
from textcrf_torch.metrics import LineCoverage
from textcrf_torch.training.checkpoints import update_final_checkpoints
from textcrf_torch.training.data import Examples, apply_distortions
from textcrf_torch.training.fitting import fit_stages
from textcrf_torch.training.optimizer import build_optimizer_config


class TextTraining(lightning.LightningModule):
    """Train a detector on batches of ``(frames, targets)``, calibrate it on the validation data, and save it.

    Args:
        detector: the settings of a new detector; see ``TextDetector.from_config``.
        weights: a preset or weights file to start from. With ``detector`` too, the tensors that match are copied.
        output: the weights file to write when training ends.
        learning_rate: the peak of the schedule.
        weight_decay: decoupled decay, applied to weight matrices only.
        capacity_scale: scales the padded row counts of a training step on a GPU; see ``compute_losses``.
    """

    def __init__(
        self,
        detector: dict[str, Any] | None = None,
        weights: str | None = None,
        output: str | None = None,
        learning_rate: float = 4e-3,
        weight_decay: float = 0.05,
        capacity_scale: float = 1.0,
    ) -> None:
        super().__init__()
        numeric = {"learning_rate": learning_rate, "weight_decay": weight_decay, "capacity_scale": capacity_scale}
        for name, value in numeric.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"Expected a finite {name} >= 0; got {name}={value}.")
        initial = TextDetector.pretrained(weights) if weights else None
        self.detector = TextDetector.from_config(detector or (initial.settings() if initial else "default"))
        if initial:
            self.detector.copy_weights(initial)
        self.output = output
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.capacity_scale = capacity_scale
        self.metric = LineCoverage()
        self._needs_preparation = initial is None
        # The full settings and no weights path, so that a checkpoint loads without the file that it started from.
        hyperparameters = {"detector": self.detector.settings(), "weights": None, "output": output}
        self.save_hyperparameters(hyperparameters | numeric, logger=False)

    def forward(self, frames: Frames) -> Detections:
        return self.detector(frames)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._needs_preparation = False

    def on_train_start(self) -> None:
        if self._needs_preparation:
            self._fit_stages("prepare", [self.trainer.train_dataloader or []])
            self._needs_preparation = False

    def training_step(self, batch: Examples) -> Tensor:
        terms = self.detector.compute_losses(*apply_distortions(batch), capacity_scale=self.capacity_scale)
        logged = {f"loss/{name}": term for name, term in terms.items()}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=1)
        summands = list(terms.values())
        # DDP needs a gradient for every parameter, even when a batch gives some stage no input.
        if self.trainer.world_size > 1 or not any(term.requires_grad for term in summands):
            summands += [0 * parameter.flatten()[0] for parameter in self.parameters()]
        return sum(summands[1:], summands[0])

    def validation_step(self, batch: Examples, batch_idx: int, dataloader_idx: int = 0) -> None:
        frames, targets = batch
        self.metric.update([detections.quads for detections in self.detector(frames)], targets)

    def on_validation_epoch_end(self) -> None:
        self.log_dict({f"val/{name}": value for name, value in self.metric.compute().items()}, prog_bar=True)
        self.metric.reset()

    def on_train_end(self) -> None:
        if self.trainer.limit_val_batches:
            self._fit_stages("calibrate", self._get_validation_loaders())
        if self.output and self.trainer.is_global_zero:
            self.detector.save(Path(self.output))
        update_final_checkpoints(self)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return build_optimizer_config(self, self.learning_rate, self.weight_decay)

    def _fit_stages(self, step: Literal["prepare", "calibrate"], loaders: list[Iterable[Examples]]) -> None:
        distributed = self.trainer.world_size > 1
        fit_stages(self.detector, step, loaders, self.device, distributed)
        if distributed:  # A fit may draw random numbers, which differ between ranks.
            state = {name: tensor.cpu() for name, tensor in self.detector.state_dict().items()}
            self.detector.load_state_dict(self.trainer.strategy.broadcast(state))

    def _get_validation_loaders(self) -> list[Iterable[Examples]]:
        """Return this rank's shard of the validation data."""
        loaders = self.trainer.val_dataloaders
        datamodule = getattr(self.trainer, "datamodule", None)
        # A run that stops before its first validation has no sharded loaders.
        if loaders is None and is_overridden("val_dataloader", datamodule) and self.trainer.is_global_zero:
            loaders = datamodule.val_dataloader()  # type: ignore[union-attr]
        return list(loaders) if isinstance(loaders, list | tuple) else [loaders or []]
