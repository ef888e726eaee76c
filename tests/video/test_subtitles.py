"""Cues and subtitle files."""

import av
import pytest

from tests.video.builders import make_event
from textcrf_torch.video import cues, write_subtitles
from textcrf_torch.video.subtitles import describe_omissions


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_recognized_text_creates_no_markup_and_no_cue(tmp_path, suffix):
    text = "<b>a</b> {\\an8} &lt;\n\n2\n00:00:09,000 --> 00:00:10,000\nb"
    path = tmp_path / f"a{suffix}"
    write_subtitles(path, [make_event(3598.9996, 3600.5, text, clock_offset=1)])
    with av.open(path) as container:
        (packet,) = [packet for packet in container.demux() if packet.size]
        assert (packet.pts, packet.duration) == (3_600_000, 1500)
        assert not {*bytes(packet)} & {*(b"<>\n" if suffix == ".vtt" else b"<>{}\\&\n")}


@pytest.mark.parametrize(("left", "right", "expected"), [("one", "two", "one two"), ("עולם", "שלום", "שלום עולם")])
def test_parts_of_a_row_are_joined_in_the_direction_of_the_script(left, right, expected):
    assert cues([make_event(0, 1, right, left=320), make_event(0, 1, left)]) == [(0, 1, [expected])]


def test_only_synchronized_rows_form_one_cue():
    events = [make_event(0, 2, "second"), make_event(0.1, 2, "first", top=276), make_event(1, 3, "other", top=252)]
    assert cues(events) == [(0, 2, ["first", "second"]), (1, 3, ["other"])]


def test_kinds_select_cues_and_omissions_are_counted():
    kinds = ["subtitle", "graphic", "graphic", "ticker"]
    events = [make_event(i, i + 1, kind, kind) for i, kind in enumerate(kinds)] + [make_event(5, 6, "x", legible=False)]
    assert [cue.lines for cue in cues(events, ["subtitle", "ticker"])] == [["subtitle"], ["ticker"]]
    assert describe_omissions(events) == "2 graphic, 1 ticker, 1 illegible subtitle"
    assert describe_omissions(events[:1]) == ""
    with pytest.raises(ValueError, match="subtitles"):
        cues(events, ["subtitles"])
