import csv

from textcrf_torch.media.tables import unescape_cell, write_table


def test_csv_cells_are_never_formulas(tmp_path):
    texts = ["=1+1", " +1", "-1", "@A1", "\t=1", 'a,"b"\n=c']
    write_table(tmp_path / "out.csv", [{"text": text, "x": -1.5} for text in texts], ["text", "x"])
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows == [{"text": "'" * (text[0] != "a") + text, "x": "-1.5"} for text in texts]
    assert [unescape_cell(row["text"]) for row in rows] == texts
