"""Weights files: safetensors whose header holds a format version, the kind of model and its settings.

The header is the metadata entry ``textcrf_torch``, with JSON such as ``{"format": 2, "detector": {...}}``.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from textcrf_torch.media.files import write_atomically

ModelKind = Literal["detector", "recognizer", "strokes", "bigrams", "lexicon"]

FORMAT = 2
_HEADER_KEY = "textcrf_torch"
_BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"


def list_bundled_weights(kind: ModelKind) -> dict[str, Path]:
    """Return the paths of the bundled weights files that hold a model of ``kind``, by name."""
    paths = sorted(_BUNDLED_DIRECTORY.glob("*.safetensors"))
    return {path.stem: path for path in paths if _read_header(path)[0] == kind}


def write_weights(path: str | Path, kind: ModelKind, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write a model's JSON-serializable ``settings`` and its state dict ``tensors`` to ``path``, atomically."""
    metadata = {_HEADER_KEY: json.dumps({"format": FORMAT, kind: settings})}
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(save({key: value.cpu().contiguous() for key, value in tensors.items()}, metadata))


def read_weights(name: str | Path, kind: ModelKind) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the settings and the state dict of a model, as stored.

    Args:
        name: the stem of a bundled weights file, or a path.
        kind: the expected kind of model.

    Raises:
        FileNotFoundError: if ``name`` is neither.
        ValueError: if the file is damaged, has a newer format, or holds another kind of model.
    """
    bundled_path = _BUNDLED_DIRECTORY / f"{name}.safetensors"
    path = bundled_path if str(name).isidentifier() and bundled_path.is_file() else Path(name)
    if not path.is_file():
        presets = ", ".join(list_bundled_weights(kind))
        raise FileNotFoundError(f"{name} is neither a weights file nor a preset ({presets})")
    stored_kind, settings = _read_header(path)
    if stored_kind != kind:
        raise ValueError(f"Expected the weights of a {kind} model; {name} holds a {stored_kind} model.")
    with safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a mapping)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{path} is damaged: it holds weights that are not finite")
    return settings, tensors


def load_model[Model: nn.Module](name: str | Path, kind: ModelKind, build: Callable[[dict[str, Any]], Model]) -> Model:
    """Return ``build(settings)`` with the stored weights, in eval mode. The other arguments are ``read_weights``'s."""
    settings, tensors = read_weights(name, kind)
    try:
        with torch.random.fork_rng(devices=[]):  # Weight initialization must not advance the caller's generator.
            model = build(settings)
        model.load_state_dict(tensors)
    except ValueError as error:
        raise ValueError(f"{name} has invalid settings: {error}") from error
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is damaged: its weights do not match its settings ({error})") from error
    return model.eval()


def _read_header(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the kind of model and its settings."""
    try:
        with safe_open(path, "pt") as file:
            metadata, keys = file.metadata(), file.keys()
        if metadata is None and "draft.weight" in keys:  # Format 1 stored the stroke network without a header.
            return "strokes", {}
        header = dict(json.loads(metadata[_HEADER_KEY]))
        version = int(header.pop("format"))
        if version <= FORMAT:
            [(kind, settings)] = header.items()
            return kind, dict(settings)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a textcrf_torch weights file ({error})") from error
    raise ValueError(f"{path} has format {version} and this release reads up to {FORMAT}: upgrade textcrf_torch")
