import pytest

from tests.helpers import BrightTextDetector
from textcrf_torch.cli.runner import job


@pytest.fixture
def detector(monkeypatch, tmp_path):
    """A fake detector that every `Job` loads, with `tmp_path` as the working directory."""
    fake = BrightTextDetector()
    monkeypatch.setattr(job, "load_detector", lambda args: fake)
    monkeypatch.chdir(tmp_path)
    return fake
