"""Validation of settings and weights files, and the stage registry."""

import dataclasses
import json
import math
import pickle

import pytest
import torch
from safetensors.torch import save_file

from textcrf_torch import TextDetector
from textcrf_torch.serialization.config import get_config_path
from textcrf_torch.serialization.weights import list_bundled_weights, write_weights
from textcrf_torch.structures import Labelling, Stage, stage


@pytest.fixture
def settings():
    return TextDetector.from_config().settings()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"candidates": {"type": "os.system"}}, "unknown stage"),
        ({"candidates": {"type": "Niblack", "margn": 3}}, "margn"),
        ({"candidates": {"type": "Niblack", "margin": 2.5}}, r"margin.*integer.*2\.5"),
        ({"candidates": {"type": "Niblack", "margin": 90}}, "margin=90"),
        ({"candidates": {"type": "Niblack", "limits": {"min_aera": 3}}}, "min_aera"),
        ({"candidates": {"margin": 3}}, "candidates.*margin"),
        ({"candidates": {"type": "ShapeFeatures"}}, "CandidateStage.*ShapeFeatures"),
        ({"features": [{"type": "Context", "reach": 10**9}]}, "search_radius.*1000000000"),
        ({"features": [{"type": "BackboneFeatures"}]}, "requires.*channels"),
        ({"passes": []}, "at least one"),
        ({"treshold": 0.5}, "treshold"),
        ({"threshold": "0,5"}, "threshold.*0,5"),
        ({"threshold": 50}, "threshold.*50"),
        ({"threshold": math.nan}, "threshold.*nan"),
        ({"labelling": {"halo": 7}}, "redundant_contrast_ratio.*7"),
    ],
)
def test_error_names_the_setting_and_its_value(settings, override, message):
    with pytest.raises(ValueError, match=message):
        TextDetector.from_config(settings | override)


@pytest.mark.parametrize("stage_class", [*stage.BUILTIN_STAGES.values(), Labelling], ids=lambda cls: cls.__name__)
def test_every_setting_is_checked(stage_class):
    if not dataclasses.is_dataclass(stage_class):  # A CRF solver.
        with pytest.raises((TypeError, ValueError)):
            stage_class(iterations=10**9)
        return
    instance = stage_class.__new__(stage_class)
    for field in dataclasses.fields(stage_class):
        for value in (object(), 10**12, -(10**12), [10**12] * 3):
            with pytest.raises(ValueError, match=field.name):
                Labelling(**{field.name: value}) if stage_class is Labelling else setattr(instance, field.name, value)


def test_config_file_errors_and_exponents(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(get_config_path("peng2011").read_text().replace("1.0e-4", "1e-4"))
    assert TextDetector.from_config(path).settings() == TextDetector.from_config("peng2011").settings()
    for text in ("model: [", "data: {}", ""):
        path.write_text(text)
        with pytest.raises(ValueError, match=r"model\.detector"):
            TextDetector.from_config(path)


@pytest.mark.parametrize("name", ["Shape", "ShapeFeatures"])
def test_user_stage_cannot_shadow_a_builtin(name, settings, monkeypatch, tmp_path):
    monkeypatch.setitem(stage.USER_STAGES, name, None)
    user_class = type(name, (Stage,), {"__module__": "user_code", "forward": lambda self, blocks: blocks})
    detector = TextDetector.pretrained()
    assert not any(isinstance(module, user_class) for module in detector.modules())
    detector.features.append(user_class())
    detector.save(tmp_path / "model.safetensors")
    assert isinstance(TextDetector.pretrained(tmp_path / "model.safetensors").features[-1], user_class)


def test_invalid_weights_files_raise(settings, tmp_path):
    content, path = list_bundled_weights("detector")["default"].read_bytes(), tmp_path / "model.safetensors"
    for damaged in (b"", content[: len(content) // 2], pickle.dumps({"a": 1})):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            TextDetector.pretrained(path)
    headers = {"not a textcrf_torch": None, "upgrade": {"textcrf_torch": json.dumps({"format": 99, "detector": {}})}}
    for message, header in headers.items():
        save_file({"a": torch.zeros(1)}, path, header)
        with pytest.raises(ValueError, match=message):
            TextDetector.pretrained(path)
    settings["passes"][0]["crf"]["iterations"] = 10**9
    write_weights(path, "detector", settings, {})
    with pytest.raises(ValueError, match=r"iterations.*1000000000"):
        TextDetector.pretrained(path)
    with pytest.raises(ValueError, match="holds a strokes model"):
        TextDetector.pretrained("strokes")
    with pytest.raises(FileNotFoundError, match=r"\(default, peng2011, zhang2011\)"):
        TextDetector.pretrained("defualt")
