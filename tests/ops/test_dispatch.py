"""The selection of backend and storage mode, and the default detector under each."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.ops import dispatch


@pytest.mark.parametrize("storage_mode", ["compact", "padded"])
@torch.no_grad()
def test_default_detector_gives_the_same_lines(captioned, to_device, storage_mode, monkeypatch):
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**14)
    frames = captioned[0][::2, :, 4:42, 8:138]
    detector = TextDetector.pretrained()
    with ops.use_backend("numba"), ops.use_storage_mode("compact"):
        expected = list(detector(frames))
    frames = to_device(frames)
    with ops.use_storage_mode(storage_mode):
        actual = list(detector.to(frames.device)(frames))
    assert [len(lines) for lines in expected] == [1, 1]
    for lines, expected_lines in zip(actual, expected, strict=True):
        torch.testing.assert_close(lines.quads.cpu(), expected_lines.quads, atol=0.1, rtol=0)
        torch.testing.assert_close(lines.scores.cpu(), expected_lines.scores, atol=5e-3, rtol=0)


def test_storage_mode_is_scoped_to_the_context_and_the_thread():
    tensor = torch.zeros(1)
    with ops.use_storage_mode("padded"), ThreadPoolExecutor(1) as executor:
        assert ops.is_padded(tensor)
        assert not executor.submit(ops.is_padded, tensor).result()
    assert not ops.is_padded(tensor)
    assert ops.is_padded(tensor.to("meta"))
    with pytest.raises(ValueError, match=r"storage_mode.*'dense'"), ops.use_storage_mode("dense"):
        pass


@pytest.fixture
def cuda_tensor():
    """A stub with the device attributes of a CUDA tensor, and a fresh Triton probe."""
    pytest.importorskip("triton")
    dispatch._check_triton.cache_clear()
    yield SimpleNamespace(is_cpu=False, is_cuda=True)
    dispatch._check_triton.cache_clear()


def test_cuda_without_a_c_compiler_warns_once_and_uses_the_reference(cuda_tensor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.warns(UserWarning, match="no C compiler") as warnings:
        assert [dispatch.get_backend(cuda_tensor) for _ in range(2)] == ["reference"] * 2
    assert len(warnings) == 1


def test_cuda_with_a_working_driver_uses_triton(cuda_tensor, monkeypatch):
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(sys.modules["triton"].runtime.driver, "_active", SimpleNamespace(get_current_target=object))
    assert dispatch.get_backend(cuda_tensor) == "triton"
