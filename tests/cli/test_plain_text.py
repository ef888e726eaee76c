from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.cli.helpers import run_command, save_frame
from textcrf_torch.cli.plain_text import format_lines


def make_line(text, x, y, length, page_degrees=0.0, noise_degrees=0.0):
    corners = np.roll(cv2.boxPoints(((x + length / 2, y), (length, 16), noise_degrees)), -1, 0)
    return {"text": text, "quad": corners @ cv2.getRotationMatrix2D((0, 0), page_degrees, 1)[:, :2]}


@pytest.mark.parametrize("degrees", [0, 4, -9, 90, 180])
def test_table_cells_share_a_row_at_any_rotation(degrees):
    rng = np.random.default_rng(0)
    lines = [make_line("Price list", 0, 0, 300, degrees)]
    for y in (24, 48):
        cells = (("Tea", 0, 40), ("7", 300, 12), ("4.50", 500, 40))
        lines += [make_line(text, x, y, length, degrees, rng.uniform(-5, 5)) for text, x, length in cells]
    assert format_lines(lines) == "Price list\n" + "Tea\t7\t4.50\n" * 2


def test_words_are_joined_by_spaces_and_control_characters_are_removed():
    lines = [make_line("a\x1b[2J", 0, 0, 40), make_line("", 44, 0, 2), make_line("b\nc", 48, 0, 40)]
    assert format_lines(lines) == "a [2J b c\n"


def test_vertical_columns_are_separate_rows():
    columns = [{"text": "縦書き", "quad": [[x, 0], [x + 20, 0], [x + 20, 60], [x, 60]]} for x in (30, 0)]
    assert format_lines(columns) == "縦書き\n" * 2


def test_an_image_without_text_keeps_the_existing_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_frame("blank.png")
    Path("page.txt").write_text("earlier result")
    assert run_command("detect blank.png -o page.txt") == 1
    assert Path("page.txt").read_text() == "earlier result"
