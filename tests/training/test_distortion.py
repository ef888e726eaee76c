"""Photometric augmentation, against NumPy and SciPy."""

import lightning
import numpy as np
import pytest
import torch
from scipy import ndimage

from textcrf_torch.training.augment import Augment
from textcrf_torch.training.data import TextData, apply_distortions
from textcrf_torch.training.distortion import Distortion, distort_frames, sample_distortion


def compute_expected(frame, distortion):
    is_gray, curve, kernel, shift = distortion
    frame = frame.astype(float)
    if is_gray:
        frame = np.tensordot([0.299, 0.587, 0.114], frame, 1).round()[None].repeat(3, 0)
    if curve:
        frame = frame[curve.channel_order]
        low, high = frame.min((1, 2), keepdims=True), frame.max((1, 2), keepdims=True)
        frame = (frame - low) / (high - low) if curve.is_normalized else frame / 255
        frame = (255 * (curve.gain * frame ** curve.gamma[:, None, None] + curve.offset)).round().clip(0, 255)
    if kernel:
        frame = ndimage.correlate(frame, np.array(kernel)[None], mode="nearest").round().clip(0, 255)
    frame[:, ::2] = ndimage.shift(frame[:, ::2], (0, 0, shift), order=0, mode="nearest")
    return frame


def test_each_frame_receives_its_own_distortion():
    rng = np.random.default_rng(0)
    frames = rng.integers(40, 200, (120, 3, 7, 9), np.uint8)
    distortions = [sample_distortion(0.6, 0.6, rng) for _ in frames]
    assert all(map(any, zip(*distortions, strict=True))) and not all(map(any, distortions))
    inputs = torch.tensor(frames)
    actual = distort_frames(inputs, distortions).numpy()
    expected = np.array([compute_expected(*pair) for pair in zip(frames, distortions, strict=True)])
    assert (actual != expected).mean() < 0.01 and np.abs(actual - expected).max() <= 4
    np.testing.assert_array_equal(inputs, frames)


@pytest.mark.parametrize("shape", [(8, 8), (9, 17)])
def test_distortion_reads_no_value_from_the_device(shape):
    rng = np.random.default_rng(0)
    frames = torch.empty(60, 3, *shape, dtype=torch.uint8, device="meta")
    result = distort_frames(frames, [Distortion(), *(sample_distortion(1, 1, rng) for _ in range(59))])
    assert (result.shape, result.dtype) == (frames.shape, frames.dtype)


def test_any_module_receives_distorted_views_once(tmp_path):
    data = TextData(
        rendered=2, validation=0, views=4, batch_size=4, augment=Augment(64, 48, recolour=1), cache=tmp_path
    )
    undistorted, received = next(iter(data.train_dataloader())), []

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            received.append(batch)

        def configure_optimizers(self):
            return None

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=1, accelerator="cpu", **options).fit(Recorder(), data)
    [batch] = received
    assert not torch.equal(batch[0], undistorted[0])
    assert torch.equal(batch[0], apply_distortions(undistorted)[0])
    assert torch.equal(batch[0], apply_distortions(batch)[0])
