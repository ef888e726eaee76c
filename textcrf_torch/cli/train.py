"""`textcrf train`: LightningCLI over the LightningModule and DataModule of the detector or the recognizer."""

import inspect
import os
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from textcrf_torch.media.files import check_outputs, lock_outputs
from textcrf_torch.ocr import TextRecognizer
from textcrf_torch.serialization.config import get_config_path
from textcrf_torch.training.data import TextData
from textcrf_torch.training.module import TextTraining
from textcrf_torch.training.trainer import run_fit

_CONFIG_FLAGS = ("--config", "-c")


class _TrainingCli(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--resume", type=Path | None, help="a checkpoint to resume from")


def main(argv: list[str]) -> int:
    arguments, config_paths = _resolve_configs(argv)
    module_type, data_type = _select_classes([_read_config(path) for path in config_paths])
    with _report_config_errors(), warnings.catch_warnings():
        # Lightning warns when it receives `args` while `sys.argv` is not empty.
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        cli = _TrainingCli(
            module_type,
            data_type,
            args=arguments,
            run=False,
            save_config_kwargs={"overwrite": True},
            parser_kwargs={
                "prog": "textcrf train",
                "description": "Train a detector or a recognizer. --config takes a preset's name or a YAML file.",
            },
        )
        # A new recognizer is built only after its data has been read.
        inspect.signature(TextRecognizer).bind_partial(**cli.config.model.get("recognizer") or {})
    outputs = [Path(cli.model.output)] if cli.model.output else []
    check_outputs([*config_paths, *filter(None, (cli.config.resume, cli.config.model.get("weights")))], outputs)
    if any(map(os.path.isdir, outputs)):
        raise ValueError(f"model.output must be a file; got the directory {outputs[0]}")
    if cli.config.resume:
        _check_checkpoint(cli.config.resume, cli.model)
    with lock_outputs(outputs if cli.trainer.is_global_zero else []):
        try:
            run_fit(cli.trainer, cli.model, cli.datamodule, ckpt_path=cli.config.resume, weights_only=True)
        except MisconfigurationException as error:
            raise ValueError(f"invalid configuration: {error}") from error
    return 0


def _select_classes(configs: list[dict[str, Any]]) -> tuple[type[LightningModule], type[LightningDataModule]]:
    """Return the recognizer's classes if a config has the key `model.recognizer`, and otherwise the detector's."""
    if any(isinstance(config.get("model"), dict) and "recognizer" in config["model"] for config in configs):
        from textcrf_torch.training.recognition.data import RecognizerData
        from textcrf_torch.training.recognition.module import RecognizerTraining

        return RecognizerTraining, RecognizerData
    return TextTraining, TextData


def _resolve_configs(argv: list[str]) -> tuple[list[str], list[Path]]:
    """Return `argv` with each preset name replaced by its path, and the paths of all configs."""
    arguments = [part for item in argv for part in (item.split("=", 1) if item.startswith("--config=") else [item])]
    config_paths = []
    for index in range(1, len(arguments)):
        if arguments[index - 1] in _CONFIG_FLAGS:
            config_paths.append(get_config_path(arguments[index]))
            arguments[index] = str(config_paths[-1])
    return arguments, config_paths


def _read_config(path: Path) -> dict[str, Any]:
    """Parse a config, to name the file and line of a syntax error, which jsonargparse buries under its usage text."""
    if not path.is_file():
        raise ValueError(f"--config {path} is neither a file nor a preset")
    try:
        with path.open("rb") as file:
            config = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise ValueError(f"invalid YAML: {error}") from error
    if not isinstance(config, dict):
        raise ValueError(f"{path}: expected a mapping with the keys model, data and trainer")
    return config


@contextmanager
def _report_config_errors() -> Iterator[None]:
    """Convert what constructors raise for invalid settings into a `ValueError`, which prints no traceback."""
    try:
        yield
    except (TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, MisconfigurationException) as error:
        raise ValueError(f"invalid configuration: {error}") from error


def _check_checkpoint(path: Path, module: torch.nn.Module) -> None:
    """Raise `ValueError` unless `path` is a checkpoint whose tensors match `module`."""
    if not path.is_file():
        raise ValueError(f"--resume {path} is not a file")
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        state, _ = checkpoint["state_dict"], checkpoint["optimizer_states"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError) as error:
        raise ValueError(
            f"--resume {path} is damaged or is no training checkpoint; a weights file goes in --model.weights"
        ) from error
    if not module.state_dict():  # A new recognizer is built later, from the alphabet of its data.
        return
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"--resume {path} does not match the configured model: {str(error)[:400]}") from error
