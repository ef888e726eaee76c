"""Files that release 0.2 stored, in format 1, load and reproduce the outputs that it stored."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.helpers import needs_tesseract
from textcrf_torch import TextDetector
from textcrf_torch.masks import strokes
from textcrf_torch.masks.network import StrokeNetwork
from textcrf_torch.serialization.migrations import STAGE_MIGRATIONS, migrate_settings
from textcrf_torch.structures.stage import BUILTIN_STAGES

STORED = Path(__file__).parents[1] / "stored" / "format1"
PRESETS = ["default", "peng2011", pytest.param("zhang2011", marks=needs_tesseract)]


@pytest.fixture(scope="module")
def frames():
    return torch.tensor(np.array(Image.open(STORED / "frames.png"))).unflatten(0, (2, -1)).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def outputs():
    return {key: torch.from_numpy(value) for key, value in np.load(STORED / "outputs.npz").items()}


def assert_stored_lines(detections, outputs, name):
    assert detections.valid.any(1).all() and torch.equal(detections.valid, outputs[f"{name}/valid"])
    torch.testing.assert_close(detections.quads, outputs[f"{name}/quads"], atol=0.02, rtol=0)
    torch.testing.assert_close(detections.scores, outputs[f"{name}/scores"], atol=2e-3, rtol=0)
    torch.testing.assert_close(detections.graph().probability, outputs[f"{name}/probability"], atol=2e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("name", PRESETS)
def test_weights_reproduce_stored_outputs(name, frames, outputs, monkeypatch):
    stroke_network = StrokeNetwork.pretrained(STORED / "strokes.safetensors")
    monkeypatch.setattr(strokes, "_load_network", lambda device: stroke_network)
    detections = TextDetector.pretrained(STORED / f"{name}.safetensors")(frames)
    assert_stored_lines(detections, outputs, name)
    torch.testing.assert_close(detections.words().quads, outputs[f"{name}/words"], atol=0.05, rtol=0)
    for key, masks in (("stroke", detections.masks()), ("grown", detections.masks(grow=True))):
        expected = outputs[f"{name}/{key}"]
        assert (masks != expected).sum() < 0.002 * expected.sum()


@torch.no_grad()
def test_weights_reproduce_stored_loss(frames, outputs):
    targets = [{"quads": q[valid]} for q, valid in zip(outputs["default/quads"], outputs["default/valid"], strict=True)]
    loss = TextDetector.pretrained(STORED / "default.safetensors").loss(frames, targets)
    torch.testing.assert_close(loss, outputs["default/loss"], atol=2e-3, rtol=0)


@torch.no_grad()
def test_verifier_weights_reproduce_stored_outputs(captioned):
    detections = TextDetector.pretrained(STORED / "verifier.safetensors")(captioned[0])
    expected = json.loads((STORED / "verifier.json").read_text())
    torch.testing.assert_close(detections.boxes, torch.tensor(expected["boxes"]), atol=0.05, rtol=0)
    torch.testing.assert_close(detections.scores, torch.tensor(expected["scores"]), atol=2e-3, rtol=0)


@torch.no_grad()
def test_checkpoint_reproduces_stored_outputs(frames, outputs):
    from textcrf_torch.training.module import TextTraining

    detector = TextTraining.load_from_checkpoint(STORED / "training.ckpt", weights_only=True).detector.eval()
    assert_stored_lines(detector(frames), outputs, "checkpoint")


def test_parameter_order_matches_checkpoint():
    """Optimizer state is positional."""
    checkpoint = torch.load(STORED / "training.ckpt")
    detector = TextDetector.from_config(checkpoint["hyper_parameters"]["detector"])
    stored = list(checkpoint["state_dict"].values())
    detector.load_state_dict({key.removeprefix("detector."): t for key, t in checkpoint["state_dict"].items()})
    assert all(map(torch.equal, detector.state_dict().values(), stored)) and len(stored) == len(detector.state_dict())


@pytest.mark.parametrize("name", ["default", "peng2011", "zhang2011"])
def test_config_matches_weights_inside_a_parent_module(name):
    parent = torch.nn.ModuleDict({"text": TextDetector.from_config(STORED / f"{name}.yaml")})
    parent.load_state_dict({f"text.{key}": t for key, t in load_file(STORED / f"{name}.safetensors").items()})
    expected = TextDetector.pretrained(STORED / f"{name}.safetensors")
    assert parent["text"].settings() == expected.settings()
    torch.testing.assert_close(parent["text"].state_dict(), expected.state_dict())
    assert migrate_settings(expected.settings()) == expected.settings()


def test_migration_table_names_existing_settings():
    for type_name, migration in STAGE_MIGRATIONS.items():
        fields = BUILTIN_STAGES[type_name].__dataclass_fields__.keys()
        assert {*migration.setting_renames.values(), *migration.added_settings} <= fields
        assert not migration.setting_renames.keys() & fields


def test_format_1_stage_fits_into_format_2_settings():
    settings = TextDetector.from_config().settings()
    settings["passes"][0]["filters"] = [{"type": "Verifier", "width": 24}]
    assert TextDetector.from_config(settings).passes[0].filters[0].hidden_channels == 24
