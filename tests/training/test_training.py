"""`textcrf train`, from the command line to the weights file."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.helpers import write_labeled_directory
from textcrf_torch import TextDetector
from textcrf_torch.cli import main
from textcrf_torch.media.files import lock_outputs
from textcrf_torch.serialization.config import get_config_path
from textcrf_torch.training.data import Source, TextData
from textcrf_torch.training.fitting import fit_stages
from textcrf_torch.training.module import TextTraining

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/stored/format1"
PRETRAINED = ["--model.weights=default", "--model.detector=null"]


def create_run(directory, config="default"):
    """Write eight frames with a labeled and an unlabeled line, and return the arguments of a short run on them."""
    write_labeled_directory(directory / "set", 8, has_unlabeled_text=True)
    return [
        *("--config", str(config), "--data.root", str(directory), "--data.sources", "[{path: set}]"),
        *("--data.rendered=0", "--data.workers=0", "--data.augment.width=192", "--data.augment.height=96"),
        *("--data.views=8", "--data.batch_size=4", "--trainer.max_epochs=1"),
        *("--trainer.default_root_dir", str(directory), "--model.output", str(directory / "out.safetensors")),
        *("--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false", "--trainer.logger=CSVLogger"),
        f"--trainer.logger.save_dir={directory}",
    ]


def get_calibration(detector):
    return torch.stack([tensor for name, tensor in detector.state_dict().items() if "platt" in name])


def assert_equals_weights_file(checkpoint, directory):
    expected = TextDetector.pretrained(directory / "out.safetensors")
    actual = TextTraining.load_from_checkpoint(checkpoint).detector
    assert actual.settings() == expected.settings()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_training_learns_logs_and_resumes(tmp_path):
    arguments = ["train", *create_run(tmp_path), "--data.views=160"]
    assert main([*arguments, "--trainer.max_epochs=2"]) == 0
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    assert_equals_weights_file(checkpoint, tmp_path)
    assert main([*arguments, "--trainer.max_epochs=3", "--resume", str(checkpoint)]) == 0
    log_paths = sorted(tmp_path.rglob("metrics.csv"))
    logs = [row for path in log_paths for row in csv.DictReader(path.read_text().splitlines())]
    losses = {row["epoch"]: float(row["loss/geometry"]) for row in logs if row["loss/geometry"]}
    assert list(losses) == ["0", "1", "2"] and losses["2"] < 0.7 * losses["0"]
    assert float([row["val/recall"] for row in logs if row["val/recall"]][-1]) == 1


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--trainer.max_steps=1", "--trainer.check_val_every_n_epoch=5"],
        ["--trainer.callbacks=ModelCheckpoint", "--trainer.callbacks.every_n_train_steps=7"],
    ],
)
def test_the_last_checkpoint_is_calibrated(tmp_path, options):
    assert main(["train", *create_run(tmp_path), *PRETRAINED, "--data.validation=0.5", *options]) == 0
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    assert_equals_weights_file(checkpoint, tmp_path)
    initial, trained = (TextDetector.pretrained(name) for name in ("default", tmp_path / "out.safetensors"))
    assert not torch.equal(get_calibration(initial), get_calibration(trained))


def test_mixed_precision_on_rendered_images(tmp_path):
    rendered = ["--data.rendered=3", "--data.backgrounds=null", f"--data.cache={tmp_path / 'cache'}", "--data.views=20"]
    arguments = [*create_run(tmp_path), *rendered, *PRETRAINED, "--trainer.precision=bf16-mixed"]
    assert main(["train", *arguments]) == 0
    before, after = (TextDetector.pretrained(name).state_dict() for name in ("default", tmp_path / "out.safetensors"))
    assert 0 < max((before[name] - after[name]).abs().max() for name in before if "weight" in name) < 0.1


def test_ddp_calibrates_on_all_shards_even_if_one_has_no_candidates(tmp_path):
    arguments = [*create_run(tmp_path), *PRETRAINED, "--model.learning_rate=0", "--data.batch_size=1"]
    for index in (0, 1, 2, 5):  # Rank 0 validates on frames 1 and 5, and rank 1 on frames 3 and 7.
        Image.new("RGB", (192, 96)).save(tmp_path / "set/images" / f"{index}.png")
        (tmp_path / "set/gt" / f"gt_{index}.txt").write_text("")
    arguments += ["--data.validation=0.5", "--trainer.devices=2", "--trainer.strategy=ddp"]
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, ROOT / "train.py", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0 and "MEMBER: 2/2" in process.stderr, process.stderr
    expected = TextDetector.pretrained()
    fit_stages(expected, "calibrate", TextData(tmp_path, [Source("set")], 0.5).val_dataloader(), torch.device("cpu"))
    assert not torch.allclose(get_calibration(expected), get_calibration(TextDetector.pretrained()), atol=0.01)
    actual = TextDetector.pretrained(tmp_path / "out.safetensors")
    torch.testing.assert_close(get_calibration(actual), get_calibration(expected), rtol=0, atol=1e-3)
    assert_equals_weights_file(*tmp_path.rglob("*.ckpt"), tmp_path)


def test_a_format_1_config_resumes_its_checkpoint(tmp_path):
    checkpoint = torch.load(FORMAT_1 / "training.ckpt", weights_only=True)
    arguments = [*create_run(tmp_path, FORMAT_1 / "default.yaml"), f"--trainer.max_epochs={checkpoint['epoch'] + 1}"]
    arguments.append(f"--model.detector={json.dumps(checkpoint['hyper_parameters']['detector'])}")
    assert main(["train", *arguments, "--resume", str(FORMAT_1 / "training.ckpt")]) == 0
    (resumed,) = tmp_path.rglob("*.ckpt")
    assert torch.load(resumed, weights_only=True)["global_step"] == checkpoint["global_step"] + 2


def run_invalid_training(arguments, capsys):
    """Return the message of a run that must exit with status 2; any other exception propagates."""
    try:
        assert main(["train", *arguments]) == 2
    except SystemExit as error:
        assert error.code == 2
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("original", "typo", "expected"),
    [
        ("    threshold: ", "    treshold: ", "treshold"),
        ("    threshold: ", "    threshold: 0,5 #", "0,5"),
        ("    threshold: ", "    threshold: 50 #", "50"),
        ("type: Niblack", "radius: 1", "candidates"),
        ("type: Niblack", "type: Niblak", "Niblak"),
        ("  learning_rate: ", "  learning_rate: -1 #", "learning_rate"),
        ("  learning_rate: ", "  lerning_rate: ", "lerning_rate"),
        ("  learning_rate: ", "\tlearning_rate: ", "line "),
        ("trainer:", "trainr:", "trainr"),
        ("trainer:", "trainer:\n  strategy: dpp", "dpp"),
    ],
)
def test_config_typos_are_named(tmp_path, capsys, original, typo, expected):
    config = get_config_path("default").read_text()
    assert original in config
    (tmp_path / "typo.yaml").write_text(config.replace(original, typo, 1))
    assert expected in run_invalid_training(create_run(tmp_path, tmp_path / "typo.yaml"), capsys)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--config=defualt", "defualt"),
        ("--data.validation=20", "validation=20"),
        ("--data.batch_size=0", "batch_size"),
        ("--data.views=0", "views"),
        ("--data.sources=[{path: sett}]", "sett"),
        ("--data.sources=[{path: set, weight: 0}]", "weight"),
        ("--data.augment.zoom=0", "zoom"),
        ("--model.weights=missing.safetensors", "missing.safetensors"),
        ("--resume=missing.ckpt", "missing.ckpt"),
        (f"--resume={FORMAT_1 / 'default.safetensors'}", "--model.weights"),
    ],
)
def test_invalid_options_are_named(tmp_path, capsys, option, expected):
    assert expected in run_invalid_training([*create_run(tmp_path), option], capsys)


def test_training_guards_its_output(tmp_path, capsys):
    arguments, output = create_run(tmp_path), tmp_path / "out.safetensors"
    TextDetector.pretrained().save(output)
    assert "overwrite" in run_invalid_training([*arguments, f"--model.weights={output}"], capsys)
    with lock_outputs([output]):
        assert "another run" in run_invalid_training(arguments, capsys)


def test_a_terminated_run_does_not_exit_with_0(tmp_path, monkeypatch):
    monkeypatch.setattr(TextTraining, "on_train_batch_end", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(["train", *create_run(tmp_path)])
