"""The disk cache of the CPU kernels, and the progress log."""

import logging
import os
import subprocess
import sys

import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.ops.numba import compilation, formulas

INFERENCE_SCRIPT = """
import sys, torch, textcrf_torch
detector = textcrf_torch.TextDetector.pretrained()
for is_grad_enabled in (False, True):
    with torch.set_grad_enabled(is_grad_enabled):
        assert detector(torch.load("frames.pt")).valid.any()
assert not {"torch_geometric", "torch._dynamo"} & sys.modules.keys()
"""


def test_second_process_compiles_nothing_and_imports_no_torch_geometric(captioned, tmp_path):
    detector = TextDetector.pretrained()
    for is_grad_enabled in (False, True):
        with torch.set_grad_enabled(is_grad_enabled):
            detector(captioned[0])
    torch.save(captioned[0], tmp_path / "frames.pt")
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    command = [sys.executable, "-c", INFERENCE_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert process.returncode == 0, process.stderr
    events = process.stdout.splitlines()
    assert any("formulas." in event for event in events)
    assert all(" loaded " in event for event in events)


def test_compilation_is_logged_and_a_cache_hit_is_not(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation, "_LOG_INTERVAL_SECONDS", 0)

    def add_one(x):
        return x + 1

    with caplog.at_level(logging.INFO, "textcrf_torch"):
        assert [ops.compile_kernel(add_one)(1) for _ in range(2)] == [2, 2]
    assert ["compiling CPU kernels" in message for message in caplog.messages] == [True]


def test_formula_cache_key_covers_helpers_and_their_constants():
    def build_key(source):
        namespace = {}
        exec(f"def formula(x): return helper(x)\n{source}", namespace)
        return list(formulas._iter_dependencies(namespace["formula"]))

    sources = [f"GAIN = {gain}\ndef helper(x): return x {op} GAIN" for gain, op in ["2*", "3*", "2+", "2*"]]
    first, *others = map(build_key, sources)
    assert [key == first for key in others] == [False, False, True]
