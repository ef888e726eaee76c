"""Event files, in Python and through `textcrf extract`."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import draw_frame, write_clip
from tests.video.builders import make_event
from textcrf_torch.cli import extract as extract_command
from textcrf_torch.cli import main
from textcrf_torch.video import convert_events, read_events, write_events
from textcrf_torch.video.event_files import EVENT_SUFFIXES, encode_event
from textcrf_torch.video.events import KINDS

EVENTS = [
    make_event(0, 9, "=NEWS", "graphic", top=10),
    make_event(1, 2, "Grüße\u2028你好", clock_offset=0.5),
    make_event(3, 4, "xx", legible=False),
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rows(rows):
    Path("events.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_thumbnails(path):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1])
    return [np.array(Image.open(io.BytesIO(base64.b64decode(row["thumbnail"])))) for row in data["rows"]]


def test_events_survive_a_round_trip_and_an_editor():
    write_events("events.jsonl", EVENTS)
    assert read_events("events.jsonl") == EVENTS
    Path("edited.jsonl").write_bytes(b"\xef\xbb\xbf" + Path("events.jsonl").read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_events("edited.jsonl") == EVENTS


@pytest.mark.parametrize(
    ("name", "value"),
    [("start", "1"), ("end", 0), ("quad", [[0, 0]]), ("text", None), ("kind", "caption"), ("legible", 0)],
)
def test_an_invalid_field_is_named_with_its_line(name, value):
    write_rows([encode_event(EVENTS[0]), {**encode_event(EVENTS[1]), name: value}])
    with pytest.raises(ValueError, match=f"line 2: expected {name} .* got {re.escape(repr(value))}"):
        read_events("events.jsonl")


def test_several_videos_convert_to_a_directory_and_load_by_source():
    rows = [{"source": source, **encode_event(event)} for event in EVENTS for source in ("a.mp4", "b.mp4")]
    write_rows([*rows, {"source": "c.mp4", "error": "damaged"}])
    messages = convert_events("events.jsonl", "subs.srt")
    expected = "1\n00:00:01,500 --> 00:00:02,500\nGrüße 你好\n\n"
    assert {path.name: path.read_text("utf-8") for path in Path("subs").iterdir()} == {
        "a.mp4.srt": expected,
        "b.mp4.srt": expected,
    }
    assert ["1 graphic, 1 illegible subtitle" in message for message in messages] == [True, True]
    assert read_events("events.jsonl", "b.mp4") == EVENTS
    with pytest.raises(ValueError, match="source"):
        read_events("events.jsonl")


def test_equal_names_of_missing_videos_do_not_collide():
    write_rows([{"source": source, **encode_event(EVENTS[1])} for source in ("day1/a.mp4", "day2/a.mp4")])
    convert_events("events.jsonl", "subs.vtt")
    assert sorted(Path("subs").rglob("*.vtt")) == [Path("subs/day1/a.mp4.vtt"), Path("subs/day2/a.mp4.vtt")]


def test_an_unsupported_script_names_its_language():
    write_events("events.jsonl", [make_event(0, 1, "", legible=False, script="Thai"), *EVENTS])
    assert convert_events("events.jsonl", "out.csv") == ["events in Thai script that were not read: 1; use --lang tha"]


def test_an_empty_conversion_keeps_an_existing_file():
    write_events("events.jsonl", EVENTS[:1])
    Path("out.srt").write_text("edited")
    with pytest.raises(FileExistsError):
        convert_events("events.jsonl", "out.srt")
    assert Path("out.srt").read_text() == "edited"


def test_the_command_repeats_the_library_constants():
    assert (extract_command.KINDS, extract_command.EVENT_SUFFIXES) == (KINDS, EVENT_SUFFIXES)


def test_one_pass_writes_every_output_and_convert_reproduces_them(capsys):
    logo = ("NEWS", 280, 14)
    write_clip(
        "clip.mp4", [draw_frame(logo)] * 10 + [draw_frame(logo, "Please close the gate")] * 20 + [draw_frame(logo)] * 10
    )
    outputs = [argument for suffix in EVENT_SUFFIXES for argument in ("-o", f"out{suffix}")]
    assert main(["extract", "clip.mp4", *outputs]) == 0
    assert "clip.mp4: events omitted from the subtitles: 1 graphic" in capsys.readouterr().err
    assert Path("out.srt").read_text() == "1\n00:00:00,400 --> 00:00:01,200\nPlease close the gate\n\n"
    assert [row["text"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == [
        "NEWS",
        "Please close the gate",
    ]
    assert "thumbnail" not in Path("out.jsonl").read_text()

    for suffix in (".srt", ".vtt", ".csv", ".html"):
        convert_events("out.jsonl", f"converted{suffix}")
    for suffix in (".srt", ".vtt", ".csv"):
        assert Path(f"converted{suffix}").read_bytes() == Path(f"out{suffix}").read_bytes()
    thumbnails = list(zip(read_thumbnails("out.html"), read_thumbnails("converted.html"), strict=True))
    assert len(thumbnails) == 2
    for direct, converted in thumbnails:
        assert direct.max() > 200 and abs(direct.mean() - converted.mean()) < 3

    assert main(["extract", "clip.mp4", "-o", "logo.srt", "--kinds", "graphic,ticker"]) == 0
    assert Path("logo.srt").read_text() == "1\n00:00:00,000 --> 00:00:01,600\nNEWS\n\n"
