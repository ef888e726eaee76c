"""The Triton kernels without a GPU: in Triton's interpreter, and compiled for sm_90."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.ops.torch_internals import TorchDispatchMode

triton = pytest.importorskip("triton")


def test_operator_tests_pass_when_interpreted():
    directory = Path(__file__).parents[1]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "interpreter", str(directory)]
    process = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


class LaunchOnMeta(TorchDispatchMode):
    """Run this package's operators on meta tensors, for which they would otherwise only compute shapes."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "textcrf":
            return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        return operator(*args, **(kwargs or {}))


def test_kernels_compile_for_sm_90_once_for_all_sizes(monkeypatch):
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: "sm_90",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    run_kernel = triton.JITFunction.run
    kernel_hashes = set()

    def compile_kernel(function, *arguments, warmup, **options):
        kernel = run_kernel(function, *arguments, warmup=True, **options)
        kernel_hashes.add(kernel.hash)
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= 48 * 1024  # Available on every CUDA device.

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_kernel)
    detector = TextDetector.pretrained().to("meta")
    variant_counts = []
    for shape in [(2, 3, 48, 64), (1, 1, 1, 1), (3, 3, 735, 951)]:
        with torch.no_grad(), ops.use_backend("triton"), LaunchOnMeta():
            detector(torch.empty(shape, dtype=torch.uint8, device="meta")).masks("soft")
            layout = ops.PyramidLayout(*shape[2:])
            ops.pad_pyramid(torch.empty(shape[0], layout.pixels, dtype=torch.uint8, device="meta"), layout, layout)
        variant_counts.append(len(kernel_hashes))
    assert variant_counts[0] > 30
    assert len(set(variant_counts)) == 1
