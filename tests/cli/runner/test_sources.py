import os
from pathlib import Path

import pytest

from textcrf_torch.cli.runner.sources import SourceFinder

NAMES = ["a.png", "sub/b c.png", "-d,e.png"]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    for name in NAMES:
        Path("in", name).touch()


def find_manifest_sources(name, content):
    Path("in", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return SourceFinder().find_sources([f"in/{name}"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.txt", "\ufeffa.png\r\n\r\n sub/b c.png \r\n-d,e.png"),
        ("m.TXT", "\"a.png\"\n'sub/b c.png'\n-d,e.png\n"),
        ("m.txt", "a.png\rsub\\b c.png\r-d,e.png\r"),
        ("m.csv", "source\na.png\nsub/b c.png\n-d,e.png\n"),
        ("m.csv", 'note, Source\n"x\ny", a.png\n,,\n5" disk,sub/b c.png\n,"\'-d,e.png" \n'),
        ("m.csv", 'sep=;\nExport of sources;\n\n"SOURCE";note\na.png;1,5\nsub/b c.png;\n-d,e.png;x\n'),
        ("m.csv", "source\tnote\na.png\t\nsub/b c.png\tx\n-d,e.png\tx\n"),
        ("m.tsv", "note\tsource\n\ta.png\nx\tsub/b c.png\nx\t-d,e.png\n"),
        pytest.param("m.csv", f'source,note\na.png,{"x" * 200_000}\nsub/b c.png,\n"-d,e.png",\n', id="long cell"),
    ],
)
def test_manifest_variants_list_the_same_sources(name, content):
    assert find_manifest_sources(name, content) == [f"in/{name}" for name in NAMES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('source,note\na.png,x\nb.png,"front\nc.png,back\n', "line 3: .*quote"),
        ('source,note\nb.png,"front\na.png,"back"\n', "line 2: .*quote"),
        ('source,note\nb.png,"front\na.png,5"\n', "line 2: an unclosed quote .* a.png"),
        ("path,note\na.png,x\n", "line 1: expected a header"),
        ("source,Source\na.png,b.png\n", "line 1: several columns"),
        ("source\né.png\n".encode("latin-1"), "line 2: not UTF-8"),
    ],
)
def test_manifest_errors_name_the_line(content, message):
    with pytest.raises(ValueError, match=message):
        find_manifest_sources("m.csv", content)


def test_an_empty_source_cell_is_reported(capsys):
    assert find_manifest_sources("m.csv", "source,note\n,x\na.png,y\n") == ["in/a.png"]
    assert "line 2: skipped a row" in capsys.readouterr().err


def test_unsupported_files_are_counted_and_link_cycles_terminate(capsys):
    for name in ("a.docx", "sub/b.DOCX", "README", ".hidden"):
        Path("in", name).touch()
    os.symlink("..", "in/sub/parent")
    assert SourceFinder().find_sources(["in", "./in"]) == [f"in/{name}" for name in sorted(NAMES)]
    assert capsys.readouterr().err == "skipped 3 files of unsupported type (.docx: 2, no suffix: 1)\n"


def test_a_directory_without_media_names_the_skipped_files():
    Path("other").mkdir()
    Path("other/a.docx").touch()
    with pytest.raises(ValueError, match=r"no image or video; skipped 1 file .*docx"):
        SourceFinder().find_sources(["other"])
