"""The recognizer as a LightningModule."""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from textcrf_torch.ocr.network import STEPS_PER_TILE, LineAttributes, RecognitionNetwork
from textcrf_torch.ocr.reading import Reading
from textcrf_torch.ocr.recognizer import TextRecognizer
from textcrf_torch.ocr.strips import encode_lines, pack_images
from textcrf_torch.training.checkpoints import update_final_checkpoints
from textcrf_torch.training.optimizer import build_optimizer_config
from textcrf_torch.training.recognition.batches import CropBatch
from textcrf_torch.training.recognition.calibration import calibrate_recognizer
from textcrf_torch.training.recognition.crops import LabeledCrop
from textcrf_torch.training.recognition.data import RecognizerData
from textcrf_torch.training.recognition.evaluation import evaluate_recognizer

_ATTRIBUTE_WEIGHT = 0.15
_LOSS_SCALE = 0.3  # In nats for each tile; a line with this loss has half of its gradient.


def compute_losses(network: RecognitionNetwork, batch: CropBatch) -> dict[str, Tensor]:
    """Return the CTC loss for each character, and the loss of the orientation and script classifiers."""
    features = encode_lines(network, *pack_images(batch.images, batch.tile_counts))
    mask = torch.arange(features.attributes.shape[1], device=batch.images.device) < batch.tile_counts[:, None]
    # An inverted line has no target text: it is read again after rotation.
    tokens = batch.tokens * ~batch.is_inverted[:, None]
    line_losses = network.compute_ctc_loss(features.embeddings, batch.tile_counts * STEPS_PER_TILE, tokens)
    logits = (features.attributes * mask[..., None]).sum(1) / batch.tile_counts[:, None]
    attributes = LineAttributes.from_logits(logits)
    attribute_loss = (
        F.binary_cross_entropy_with_logits(attributes.inverted, batch.is_inverted.float())
        + F.binary_cross_entropy_with_logits(attributes.vertical, batch.is_vertical.float())
        + F.cross_entropy(attributes.script, batch.script)
    )
    # Some crops are illegible or mislabeled. The logarithm keeps their gradients from drowning out the rest.
    scales = _LOSS_SCALE * batch.tile_counts
    line_losses = scales * (line_losses / scales).log1p()
    ctc_loss = (line_losses * ~batch.is_inverted).sum() / tokens.count_nonzero().clamp(min=1)
    return {"ctc": ctc_loss, "attributes": _ATTRIBUTE_WEIGHT * attribute_loss}


class RecognizerTraining(lightning.LightningModule):
    """Train a recognizer on ``RecognizerData``, calibrate it on the validation crops, and save it.

    Args:
        recognizer: the arguments of a new ``TextRecognizer``. Without ``characters``, the data supplies them.
        weights: ``"default"``, or a weights file, to start from in place of a new one.
        output: where to write the weights file when training ends.
    """

    recognizer: TextRecognizer

    def __init__(
        self,
        recognizer: dict[str, Any] | None = None,
        weights: str | None = None,
        output: str | None = None,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__()
        self.output, self.learning_rate, self.weight_decay = output, learning_rate, weight_decay
        self.settings = recognizer or {}
        if weights:
            self._set_recognizer(TextRecognizer.pretrained(weights))
        elif "characters" in self.settings:
            self._set_recognizer(TextRecognizer(**self.settings))

    def _set_recognizer(self, recognizer: TextRecognizer) -> None:
        self.recognizer = recognizer.train()
        # The full settings and no path, so that a checkpoint opens without the file that it started from.
        settings = {"recognizer": recognizer.settings(), "weights": None, "output": self.output}
        self.hparams.update(settings | {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay})

    @property
    def data(self) -> RecognizerData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        if not hasattr(self, "recognizer"):
            self._set_recognizer(TextRecognizer(self.data.list_characters(), **self.settings))
        if stage == "fit":
            self.data.build_samplers(self.recognizer.alphabet)

    def forward(self, crops: list[Tensor]) -> list[Reading]:
        return self.recognizer(crops)

    def training_step(self, batch: Any) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            crops = self.data.sample_batch(self.global_step * self.trainer.world_size + self.global_rank, self.device)
        terms = compute_losses(self.recognizer.network, crops)
        self.log_dict(
            {f"loss/{name}": term for name, term in terms.items()}, on_step=False, on_epoch=True, batch_size=1
        )
        return terms["ctc"] + terms["attributes"]

    def validation_step(self, batch: list[LabeledCrop], batch_idx: int) -> None:
        scores = evaluate_recognizer(self.recognizer, batch)
        self.log("val/accuracy", scores["accuracy"], prog_bar=True, batch_size=len(batch), sync_dist=True)

    def on_train_end(self) -> None:
        calibrate_recognizer(self.recognizer, self.data.splits[1])
        update_final_checkpoints(self)
        if self.output and self.trainer.is_global_zero:
            self.recognizer.save(self.output)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return build_optimizer_config(self, self.learning_rate, self.weight_decay)
