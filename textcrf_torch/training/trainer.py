"""A Lightning trainer for short runs in one process."""

import logging
import signal
import sys
import warnings
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tqdm import tqdm

_LOG_REFRESH_SECONDS = 10


class _StepProgress(lightning.Callback):
    """A progress bar on standard error, which is refreshed rarely when that is a log file."""

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        interval = 0.2 if sys.stderr.isatty() else _LOG_REFRESH_SECONDS
        self._bar = tqdm(total=trainer.estimated_stepping_batches, desc="Training", unit="step", mininterval=interval)

    def on_train_batch_end(self, *_: Any) -> None:
        self._bar.update()

    def on_train_end(self, *_: Any) -> None:
        self._bar.close()


def run_fit(trainer: lightning.Trainer, *args: Any, **kwargs: Any) -> None:
    """Call `trainer.fit`. After SIGTERM, exit with the signal's status; Lightning's exception would exit with 0."""
    try:
        trainer.fit(*args, **kwargs)
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None


def fit_locally(module: lightning.LightningModule, loader: Any, device: torch.device, progress: bool) -> None:
    """Train `module` for one epoch of `loader` on `device`, with no validation, logs or checkpoints."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            # Lightning's advice is about trainer arguments that the caller cannot set.
            warnings.filterwarnings("ignore", module="lightning")
            trainer = lightning.Trainer(
                accelerator=device.type,
                devices=[device.index] if device.index else 1,
                plugins=[LightningEnvironment()],  # Otherwise a SLURM or MPI allocation is taken for a distributed run.
                callbacks=[_StepProgress()] if progress else [],
                max_epochs=1,
                gradient_clip_val=2.0,
                limit_val_batches=0,
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
            )
            run_fit(trainer, module.train(), loader)
    finally:
        logger.setLevel(level)
