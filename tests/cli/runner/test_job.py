import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.helpers import read_all_files, read_rows, run_command, save_frame
from tests.helpers import draw_frame, needs_tesseract, write_clip
from textcrf_torch.cli.runner.journal import Journal
from textcrf_torch.media.files import lock_outputs

pytestmark = pytest.mark.usefixtures("detector")


@pytest.mark.parametrize(
    "command",
    [
        "detect a.png a.png.png -o out.jsonl --masks .",
        "detect a.csv a.txt -o out.jsonl -o a.txt",
        "detect photos -o out.jsonl --draw photos/2024",
        "redact a.png -o ./a.png",
        "redact a.png -o link.png",
        "redact . -o .",
        "redact photos -o photos/2024",
        "redact photos -o link",
        "masks photos -o photos/2024",
        "coverage a.csv -o a.csv",
        "extract a.csv -o a.csv",
    ],
)
def test_no_output_overwrites_an_input(command, detector, capsys):
    for name in ("a.png", "a.png.png", "photos/a.png", "photos/2024/a.png"):
        save_frame(name, "Hello")
    os.link("a.png", "link.png")
    os.symlink("photos/2024", "link")
    Path("a.csv").write_text("source\na.png\n")
    Path("a.txt").write_text("a.png\n")
    expected = read_all_files()
    assert run_command(command) == 2
    assert "overwrite" in capsys.readouterr().err
    assert read_all_files() == expected and detector.frame_count == 0


@pytest.mark.parametrize("command", ["redact in -o in/out", "masks in -o in/out", "detect in -o x.jsonl --draw in/out"])
def test_a_nested_output_directory_is_reusable_until_it_has_an_original(command):
    save_frame("in/a.png", "Hello")
    assert run_command(command) == 0
    expected = read_all_files()
    assert run_command(command) == 0
    assert read_all_files() == expected
    save_frame("in/b.png")
    save_frame("in/out/b.png", "Original")
    assert run_command(command) == 2


@pytest.mark.parametrize(
    "command",
    [
        "detect typo.png -o out.jsonl",
        "coverage typo.mp4 -o out.csv",
        "redact typo.mp4 -o out.mp4",
        *(
            pytest.param(f"extract {name}.mp4 --lang eng -o out.{suffix}", marks=needs_tesseract)
            for name in ("typo", "blank")
            for suffix in ("srt", "vtt", "csv", "jsonl")
        ),
    ],
)
def test_an_empty_result_keeps_the_existing_output(command, capsys):
    write_clip("blank.mp4", [draw_frame()] * 2)
    output = Path(command.split()[-1])
    output.write_text("earlier result")
    assert run_command(command) == 1
    assert output.read_text() == "earlier result"
    assert ("does not exist" if "typo" in command else f"kept the existing {output}") in capsys.readouterr().err
    output.unlink()
    assert run_command(command) == run_command(command) == ("typo" in command)


@pytest.mark.parametrize(
    "command",
    ["detect in -o out.jsonl", "coverage in -o out.jsonl", "redact in -o out", "detect in -o x.jsonl --draw out"],
)
def test_a_second_run_on_one_output_is_refused(command, detector, capsys):
    save_frame("in/a.png", "Hello")
    with lock_outputs([Path(command.split()[-1]).absolute()]):
        assert run_command(command) == 2
    assert "another run is writing" in capsys.readouterr().err
    assert detector.frame_count == 0 and os.listdir() == ["in"]
    assert run_command(command) == 0


def run_until_interrupt(command, monkeypatch, commit_count):
    commit_rows, remaining = Journal.commit_rows, iter(range(commit_count))

    def commit_or_interrupt(self, *entry):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        commit_rows(self, *entry)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "commit_rows", commit_or_interrupt)
        assert run_command(command) == 130


@pytest.mark.parametrize(("change", "expected_count"), [(None, 2), ("input", 3), ("setting", 5), ("weights", 5)])
def test_resuming_repeats_only_missing_or_stale_sources(detector, monkeypatch, change, expected_count):
    for index in range(5):
        save_frame(f"in/{index}.png", "Hello")
    run_until_interrupt("detect in -o out.jsonl --workers 1", monkeypatch, commit_count=3)
    assert not Path("out.jsonl").exists()
    if change == "input":
        save_frame("in/1.png")
    detector.level += change == "weights"
    detector.frame_count = 0
    assert run_command("detect in -o out.jsonl" + " --threshold 0.2" * (change == "setting")) == 0
    assert detector.frame_count == expected_count
    assert run_command("detect in -o fresh.jsonl") == 0
    assert read_rows() == read_rows("fresh.jsonl")
    assert sorted(os.listdir()) == ["fresh.jsonl", "in", "out.jsonl"]


@pytest.mark.parametrize("command", ["redact in -o out", "masks in -o out", "detect in -o x.jsonl --masks out"])
@pytest.mark.parametrize("damage", ["delete directory", "delete file", "truncate file"])
def test_resuming_restores_missing_outputs(command, damage, monkeypatch):
    for index in range(4):
        save_frame(f"in/{index}.png", "Hello")
    run_until_interrupt(f"{command} --workers 1", monkeypatch, commit_count=2)
    first_output = min(path for path in Path("out").rglob("*.png") if path.is_file())
    if damage == "delete directory":
        shutil.rmtree("out")
    elif damage == "delete file":
        first_output.unlink()
    else:
        first_output.write_bytes(b"")
    assert run_command(command) == 0
    assert sum(path.is_file() and path.stat().st_size > 0 for path in Path("out").rglob("*")) == 4


def test_rows_do_not_depend_on_the_worker_count():
    Path("in").mkdir()
    for index in range(4):
        write_clip(f"in/{index}.mp4", [draw_frame(f"Gate {index}")] * (9 - 2 * index))
    for command in ("detect", "coverage"):
        assert run_command(f"{command} in -o one.jsonl --workers 1") == 0
        assert run_command(f"{command} in -o three.jsonl --workers 3") == 0
        assert len(read_rows("one.jsonl")) >= 4 and read_rows("one.jsonl") == read_rows("three.jsonl")


def test_torchrun_shards_the_sources_and_a_restart_reuses_them():
    for index in range(5):
        save_frame(f"in/{index}.png", *["Hello"] * (index % 2))
    Path("in/damaged.png").write_text("no image")
    Path("worker.py").write_text("""
import os, sys
from tests.helpers import BrightTextDetector
from textcrf_torch.cli import main
from textcrf_torch.cli.runner import job
fake = BrightTextDetector()
fake.register_forward_hook(lambda _, inputs, result: os.write(1, b"%d\\n" % len(inputs[0])) and None)
job.load_detector = lambda args: fake
sys.exit(main(sys.argv[1:]))
""")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["worker.py", "detect", "in", "--output", "out.jsonl"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert process.stderr.count("damaged.png has a damaged header") == 2, process.stderr
    assert sorted(process.stdout.split()) == ["2", "3"]
    assert run_command("detect in -o single.jsonl") == 1
    assert read_rows() == read_rows("single.jsonl")
