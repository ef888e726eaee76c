"""Keeping Lightning's last checkpoint equal to the weights file."""

import os
import pickle

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint


def update_final_checkpoints(module: lightning.LightningModule) -> None:
    """Store the module's current tensors in the checkpoints of the final step. Call it on every rank.

    Lightning writes its checkpoints before `on_train_end`, where calibration runs. Their loop and optimizer state is
    retained. If there is no checkpoint of the final step, `last.ckpt` is written.
    """
    trainer = module.trainer
    callbacks = [callback for callback in trainer.checkpoint_callbacks if isinstance(callback, ModelCheckpoint)]
    if not callbacks or trainer.fast_dev_run:  # type: ignore[attr-defined]
        return
    paths = {
        path
        for callback in callbacks
        for path in (callback.best_model_path, callback.last_model_path, *callback.best_k_models)
        if path and not os.path.islink(path)
    }
    checkpoint_io, is_updated = trainer.strategy.checkpoint_io, False
    for path in paths if trainer.is_global_zero else ():
        try:
            checkpoint = checkpoint_io.load_checkpoint(path, weights_only=True)
        except (FileNotFoundError, pickle.UnpicklingError):  # Deleted, or extended with arbitrary objects.
            continue
        if checkpoint["global_step"] == trainer.global_step:
            checkpoint_io.save_checkpoint(checkpoint | {"state_dict": module.state_dict()}, path)
            is_updated = True
    callback = callbacks[0]
    if not trainer.strategy.broadcast(is_updated) and (callback.save_top_k or callback.save_last):
        name = callback.CHECKPOINT_NAME_LAST + callback.FILE_EXTENSION
        trainer.save_checkpoint(os.path.join(callback.dirpath or "", name), callback.save_weights_only)
