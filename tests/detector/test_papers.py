"""The two papers' presets as complete detectors."""

import contextlib
import copy

import pytest
import torch
import yaml
from PIL import Image

from tests.helpers import needs_tesseract
from textcrf_torch import TextDetector, ops
from textcrf_torch.cli import main
from textcrf_torch.detector.cuda_graphs import HostSyncDetector
from textcrf_torch.metrics import judge_lines
from textcrf_torch.ocr import OcrFilter, Reading, RecognizerError, TextRecognizer
from textcrf_torch.ocr.filter import compute_distances
from textcrf_torch.ocr.recognized_lines import RecognizedLines
from textcrf_torch.serialization.config import build_stages, get_config_path, read_config

PAPERS = ("peng2011", "zhang2011")


def make_recognizer(confidence):
    return lambda crops: [Reading("word", confidence, (confidence,) * 4) for _ in crops]


def replace_ocr(detector):
    for stage in detector.modules():
        if isinstance(stage, OcrFilter):
            stage.recognizer = make_recognizer(0.99)
    return detector


def load_preset(name):
    return replace_ocr(TextDetector.pretrained(name))


def assert_captions_detected(detections, targets):
    for frame, target in zip(detections, targets, strict=True):
        verdicts = judge_lines(frame.quads, target)
        assert verdicts.found.tolist() == [True] * len(target["boxes"]) and not verdicts.wrong.any()


@pytest.mark.parametrize("name", PAPERS)
def test_presets_return_one_line_per_caption(name, captioned):
    detections = TextDetector.pretrained(name)(captioned[0])
    assert_captions_detected(detections, captioned[1])
    assert detections.valid.sum(1).tolist() == [2, 0, 1]


@needs_tesseract
def test_zhang_filters_with_tesseract_at_the_documented_settings(captioned):
    detector = TextDetector.pretrained("zhang2011")
    for stage, max_distance in zip(detector.passes, (3, 100), strict=True):
        [ocr] = stage.filters
        ocr.engine, ocr.penalty, ocr.max_distance = "tesseract", 16, max_distance
    assert_captions_detected(detector(captioned[0]), captioned[1])


@pytest.mark.parametrize("name", PAPERS)
def test_weights_have_the_settings_of_their_config(name):
    assert TextDetector.pretrained(name).settings() == TextDetector.from_config(name).settings()


@pytest.mark.parametrize("name", PAPERS)
@torch.no_grad()
def test_batching_dtype_autocast_and_padding_change_no_line(name, captioned, monkeypatch):
    detector, frames = load_preset(name), captioned[0]
    expected = [detector(frame)[0] for frame in frames]
    assert [len(frame) for frame in expected] == [2, 0, 1]
    results = [detector(frames), detector(frames / 255)]
    with torch.autocast("cpu"):
        results.append(detector(frames))
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    with ops.use_storage_mode("padded"):
        results.append(detector(frames))
    assert results[-1].valid.shape[1] > results[0].valid.shape[1]
    for result in results:
        for actual, frame in zip(result, expected, strict=True):
            torch.testing.assert_close((actual.quads, actual.scores), (frame.quads, frame.scores), atol=0.01, rtol=0)


@pytest.mark.parametrize("name", PAPERS)
@torch.no_grad()
def test_presets_do_not_synchronize_with_the_builtin_recognizer(name, monkeypatch):
    """Reading a meta tensor raises, and ``HostSyncDetector`` records the copies."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())  # It rejects "meta".
    detector = TextDetector.pretrained(name).to("meta")
    recognizer = TextRecognizer("abc中文", (8, 8, 8), 8, 1, 8).eval().to("meta")
    monkeypatch.setattr("textcrf_torch.ocr.filter._load_recognizer", lambda device: recognizer)
    frames = torch.empty(2, 3, 96, 128, dtype=torch.uint8, device="meta")
    detector(frames)  # Fills the caches of constants.
    with HostSyncDetector() as recorder:
        assert detector(frames).quads.is_meta
    assert recorder.operator_names == []


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize("size", [(1, 1), (3, 70), (41, 8)])
def test_tiny_frames(name, size):
    frames = torch.randint(0, 256, (2, 1, *size), dtype=torch.uint8, generator=torch.manual_seed(0))
    assert load_preset(name)(frames).words().masks("box").shape == (2, *size)


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize("solver", ["MeanField", "BeliefPropagation"])
def test_gradients_reach_frames_and_every_parameter(name, solver, captioned):
    detector, frames = load_preset(name).train(), (captioned[0] / 255).requires_grad_()
    detector.passes[0].crf = build_stages({"type": solver, "iterations": 2})
    detector.loss(frames, [{"boxes": torch.zeros(0, 4)}] * 3).backward()
    assert not any("platt.a" in key or "mixtures" in key for key, _ in detector.named_buffers())
    for key, tensor in (("frames", frames), *detector.passes[0].named_parameters()):
        assert tensor.grad.isfinite().all() and tensor.grad.any(), key


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize("solver", ["GraphCut", "MeanField", "BeliefPropagation"])
def test_presets_take_any_solver(name, solver, captioned):
    detector = load_preset(name)
    detector.passes[0].crf = build_stages({"type": solver})
    assert_captions_detected(detector(captioned[0]), captioned[1])


def test_second_pass_receives_the_lines_that_the_first_rejects(captioned):
    detector = load_preset("zhang2011")
    strict, relaxed = (stage.filters[-1] for stage in detector.passes)

    relaxed.max_distance = strict.max_distance

    def count_lines(*confidences):
        strict.recognizer, relaxed.recognizer = map(make_recognizer, confidences)
        return detector(captioned[0]).valid.sum(1).tolist()

    assert count_lines(1, 0) == count_lines(0, 1) == count_lines(1, 1) == [2, 0, 1]
    assert count_lines(0, 0) == [0, 0, 0]


@torch.no_grad()
def test_builtin_engine_filters_lines_alike_in_both_storage_modes(captioned, monkeypatch):
    torch.manual_seed(0)
    recognizer = TextRecognizer("abc中文", (8, 8, 8), 8, 1, 8).eval()
    monkeypatch.setattr("textcrf_torch.ocr.filter._load_recognizer", lambda device: recognizer)
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    detector = TextDetector.pretrained("zhang2011")
    compact = detector(captioned[0])
    with ops.use_storage_mode("padded"):
        padded = detector(captioned[0])
    # An untrained recognizer is never confident, so only the second pass accepts the lines, at a lower score.
    assert compact.valid.sum(1).tolist() == [2, 0, 1] and compact.scores.max() <= 0.7
    torch.testing.assert_close(padded.scores[padded.valid], compact.scores[compact.valid], atol=1e-3, rtol=0)


def test_ocr_distance_penalizes_uncommon_symbols_and_empty_lines():
    text = RecognizedLines.from_readings([Reading("A1 ~", 0.8, (0.9, 0.7, 1.0, 0.99)), Reading()], torch.device("cpu"))
    assert compute_distances(text, 200).tolist() == pytest.approx([(10 + 30 + 200) / 3, 200])


def test_missing_tesseract_raises_with_install_instructions(captioned, monkeypatch):
    monkeypatch.setenv("PATH", "")
    detector = TextDetector.pretrained("zhang2011")
    detector.passes[0].filters[0].engine = "tesseract"
    with pytest.raises(RecognizerError, match="apt-get install tesseract-ocr"):
        detector(captioned[0])


@pytest.mark.parametrize(
    "position", ["candidates", "features", "graph", "potentials", "crf", "lines", "filters", "overlaps"]
)
def test_any_stage_fits_any_preset(position, captioned):
    configs = {name: read_config(name) for name in ("default", *PAPERS)}
    frame, targets = captioned[0][0], captioned[1][:1]
    for name, source_name in ((a, b) for a in configs for b in configs if a != b):
        settings, source = copy.deepcopy(configs[name]), configs[source_name]
        if position in settings:
            settings[position] = source[position]
        else:
            settings["passes"][0][position] = source["passes"][0].get(position, [])
        torch.manual_seed(0)
        detector = replace_ocr(TextDetector.from_config(settings))
        assert 0 < detector.loss(frame, targets) < torch.inf, (name, source_name)
        probability = detector.eval()(frame).graph().probability
        assert len(probability) and probability.isfinite().all(), (name, source_name)


@pytest.mark.parametrize("name", PAPERS)
def test_training_from_the_config_takes_gradient_steps(name, captioned, tmp_path):
    (tmp_path / "set").mkdir()
    noise = torch.randint(0, 256, (6, 3, 16, 64), dtype=torch.uint8, generator=torch.manual_seed(0))
    for index, clutter in enumerate(noise.repeat_interleave(4, 2).repeat_interleave(4, 3)):
        frame, boxes = torch.cat([captioned[0][0], clutter], 1), captioned[1][0]["boxes"].tolist()
        Image.fromarray(frame.permute(1, 2, 0).numpy()).save(tmp_path / "set" / f"{index}.png")
        labels = [f"{a - 3},{b - 3},{c + 3},{b - 3},{c + 3},{d + 3},{a - 3},{d + 3},text\n" for a, b, c, d in boxes]
        (tmp_path / "set" / f"gt_{index}.txt").write_text("".join(labels))
    config = yaml.safe_load(get_config_path(name).read_text())
    config["model"]["output"] = str(tmp_path / "trained.safetensors")
    config["data"] = {"root": str(tmp_path), "sources": [{"path": "set"}], "augment": None, "batch_size": 2}
    config["trainer"] |= {"default_root_dir": str(tmp_path), "accelerator": "cpu", "max_epochs": 1}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert main(["train", "--config", str(tmp_path / "config.yaml")]) == 0
    trained = load_preset(tmp_path / "trained.safetensors")
    assert_captions_detected(trained(captioned[0]), captioned[1])
    # The closed-form fit leaves the last CRF weight at its initial value.
    key = "passes.0.potentials." + ("log_constants" if name == "peng2011" else "crf_weights")
    assert trained.state_dict()[key][-1] != TextDetector.from_config(name).state_dict()[key][-1]
