"""The detector as a part of other torch programs."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

from textcrf_torch import TextDetector


@pytest.fixture
def detector():
    return TextDetector.pretrained()


def assert_same_lines(actual, expected, pixels=1e-3):
    assert expected.valid.any() and torch.equal(actual.valid, expected.valid)
    torch.testing.assert_close(actual.quads, expected.quads, atol=pixels, rtol=0)


def test_loss_reaches_every_weight_the_frames_and_a_backbone(detector, captioned):
    detector, frames = detector.with_backbone(4), (captioned[0] / 255).requires_grad_()
    torch.nn.init.normal_(detector.features[-1].project.weight, std=0.01)
    features = torch.randn(3, 4, 12, 32, requires_grad=True)
    detector.loss(frames, captioned[1], features).backward()
    for name, tensor in [*detector.named_parameters(), ("frames", frames), ("features", features)]:
        assert tensor.grad.isfinite().all() and tensor.grad.any(), name


@pytest.mark.parametrize(
    "output", [lambda detections: detections.masks("soft"), lambda detections: detections.graph().probability]
)
def test_probabilities_carry_gradients(detector, captioned, output):
    frames = (captioned[0] / 255).requires_grad_()
    detections = detector(frames)
    assert_same_lines(detections, detector(captioned[0]), 1e-2)
    output(detections).sum().backward()
    assert frames.grad[0].any() and not frames.grad[1].any()
    assert detector.passes[0].potentials.affinity.edge.weight.grad.any()


def test_a_step_against_the_frames_gradient_lowers_the_loss(detector, captioned):
    frames = (captioned[0] / 255).clamp(0.1, 0.9).mul(255).round().div(255).requires_grad_()
    empty_targets = [{"boxes": torch.zeros(0, 4)}] * 3
    loss = detector.loss(frames, empty_targets)
    loss.backward()
    assert detector.loss(frames.detach() - frames.grad.sign() / 255, empty_targets) < loss


def test_a_backbone_changes_nothing_until_trained(detector, captioned):
    features = torch.randn(3, 4, 12, 32)
    assert_same_lines(detector.with_backbone(4)(captioned[0], features), detector(captioned[0]))
    with pytest.raises(ValueError, match="with_backbone"):
        detector(captioned[0], features)
    with pytest.raises(ValueError, match="needs features="):
        detector.with_backbone(4)(captioned[0])


def test_mixed_sizes_with_a_list_of_backbone_maps(detector, captioned):
    torch.manual_seed(0)
    detector = detector.with_backbone(4)
    torch.nn.init.normal_(detector.features[-1].project.weight, std=0.01)
    frames = [captioned[0][0], captioned[0][2, :, :64], captioned[0][2]]
    maps = [torch.randn(4, frame.shape[1] // 8, 32, requires_grad=True) for frame in frames]
    detections = detector(frames, maps)
    for index, (frame, feature_map) in enumerate(zip(frames, maps, strict=True)):
        assert_same_lines(detections[index], detector(frame, feature_map)[0], 1e-2)
    detector.loss(frames, [captioned[1][index] for index in (0, 2, 2)], maps).backward()
    assert all(feature_map.grad.any() for feature_map in maps)
    with pytest.raises(ValueError, match="2 maps for 3 frames"):
        detector(frames, maps[:2])


def test_normalized_boxes_raise(detector, captioned):
    with pytest.raises(ValueError, match="in pixels"):
        detector.loss(captioned[0], [{"boxes": target["boxes"] / 256} for target in captioned[1]])


def test_boxes_and_quads_give_one_loss(detector, captioned):
    frames, targets = captioned
    quads = [{"quads": t["boxes"].reshape(-1, 4)[:, [2, 3, 0, 3, 0, 1, 2, 1]].view(-1, 4, 2)} for t in targets]
    torch.testing.assert_close(detector.loss(frames, quads), detector.loss(frames, targets))
    with pytest.raises(ValueError, match="one target for each frame"):
        detector.loss(frames, targets[:2])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(detector, captioned, dtype):
    frames, targets = captioned
    expected = detector(frames)
    if dtype != torch.float64:
        with torch.autocast("cpu", dtype):
            assert_same_lines(detector(frames), expected, 1)
            assert detector.loss(frames, targets).isfinite()
    with torch.no_grad():
        detections = detector.to(dtype)(frames.to(dtype) / 255)
    assert_same_lines(detections, expected, 1)
    assert detections.quads.dtype == torch.float32 and detections.masks().any()


def test_copies_find_the_same(detector, captioned, tmp_path):
    detector.threshold = 0.3
    detector.save(tmp_path / "model.safetensors")
    loaded = TextDetector.from_config(detector.settings()).eval()
    loaded.load_state_dict(detector.state_dict())
    saved = TextDetector.pretrained(tmp_path / "model.safetensors")
    for other in (copy.deepcopy(detector), pickle.loads(pickle.dumps(detector)), loaded, saved):
        assert other.settings() == detector.settings()
        assert_same_lines(other(captioned[0]), detector(captioned[0]))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_in_dataloader_workers(detector, captioned, two_threads):
    def count_lines(frames):
        with torch.no_grad():
            return detector(frames).valid.sum()

    expected = [int(count_lines([frame])) for frame in captioned[0]]  # Threads started here must not deadlock the fork.
    loader = torch.utils.data.DataLoader(
        captioned[0], num_workers=2, collate_fn=count_lines, multiprocessing_context="fork"
    )
    assert list(map(int, loader)) == expected == [2, 0, 1]


def test_inside_a_compiled_parent(detector, captioned):
    class Parent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detector = detector

        def forward(self, frames):
            return self.detector(frames / 255).boxes * 2

    with torch.no_grad():
        torch.testing.assert_close(torch.compile(Parent(), backend="aot_eager")(captioned[0]), Parent()(captioned[0]))


def test_loading_and_running_change_no_global_state(tmp_path):
    script = """
import os, sys, warnings, torch
def get_state():
    flags = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
    return flags, torch.get_rng_state().tolist(), os.environ.get("OMP_THREAD_LIMIT")
before = get_state()
from textcrf_torch import TextDetector
TextDetector.pretrained()(torch.zeros(3, 40, 40)).masks()
assert get_state() == before and not {"lightning", "kornia", "pytesseract", "torch_geometric"} & sys.modules.keys()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
