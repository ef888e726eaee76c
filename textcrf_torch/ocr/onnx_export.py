"""The recognizer's network as an ONNX model."""

from pathlib import Path

import torch
from torch import Tensor, nn

from textcrf_torch.media.files import write_atomically
from textcrf_torch.ocr.alphabet import Alphabet
from textcrf_torch.ocr.network import HEIGHT, TILE_WIDTH, RecognitionNetwork, convert_to_opponent


class _ExportedNetwork(nn.Module):
    def __init__(self, network: RecognitionNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, widths: Tensor) -> Tensor:
        mask = torch.arange(0, images.shape[3], TILE_WIDTH, device=images.device) < widths[:, None]
        embeddings = self.network(convert_to_opponent(images * 255), mask).embeddings
        return self.network.compute_log_probabilities(embeddings)


def export_network(network: RecognitionNetwork, alphabet: Alphabet, path: Path) -> None:
    """Write one file, with the ``alphabet`` in its ``characters`` metadata. This needs onnx and onnxscript."""
    device, was_training = network.projection.weight.device, network.training
    inputs = torch.zeros(2, 3, HEIGHT, 16 * TILE_WIDTH, device=device), torch.full((2,), 16 * TILE_WIDTH, device=device)
    batch, tiles = torch.export.Dim("batch"), torch.export.Dim("tiles", min=2)
    program = torch.onnx.export(
        _ExportedNetwork(network).eval(),
        inputs,
        input_names=["images", "widths"],
        output_names=["log_probabilities"],
        dynamic_shapes=({0: batch, 3: TILE_WIDTH * tiles}, {0: batch}),
        verbose=False,
    )
    network.train(was_training)
    assert program is not None
    program.model.metadata_props["characters"] = alphabet.characters
    with write_atomically(path) as temporary_path:
        program.save(temporary_path, external_data=False)
