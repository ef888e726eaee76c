"""Shortcuts for running commands in the test's working directory."""

import csv
import json
from pathlib import Path

from PIL import Image

from tests.helpers import draw_frame
from textcrf_torch.cli import main


def save_frame(name, *texts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_frame(*texts)).save(name)


def run_command(command):
    return main([*command.split(), "--quiet"])


def read_rows(name="out.jsonl"):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)) if name.endswith(".csv") else [json.loads(line) for line in file]


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
