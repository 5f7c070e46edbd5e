"""A table that is read in pieces gives what it does when read whole: the same arrays, remarks and refusals."""

import gzip
import re

import numpy as np
import polars as pl
import pytest
from test_table_forms import FORMS

import backpass
from backpass.cli import main
from backpass.data import tabular
from backpass.runtime.core import run
from backpass.runtime.streaming import memory
from backpass.runtime.tables import delimited, formats
from backpass.runtime.tables.sources import TableSource

ECHO = "input y: class(k) from 0\ninput x: real[n] from rest\noutput features = x\noutput label = y"
FILLER = "".join(f"{'ab'[row % 2]},{row % 7},{row % 3}\n" for row in range(300))
TEXTS = {name: form for name, form in FORMS.items() if isinstance(form, str | bytes) and name != "xlsx"} | {
    name: f"y,u,v\n{FILLER}{end}"
    for name, end in {
        "late gaps and labels": "c,,NA\n,1,2\n\n\nd,0.1,3\n",
        "late words": "a,1,x\n" * 30 + "a,1,y\na,1,\n",
        "late line break": '"two\nlines, ""quoted""\nhere",1,2\n' * 9,
        "late decimal comma": "a,1.234,1\n" + FILLER + 'a,"1.234,5",1\na,"0,5",1\n',
        "late doubt": 'a,"3,750",1\n',
        "late mistake": "a,oops,1\n",
        "late short row": "a,1\nb,1,2\n",
        "late long row": "a,1,2,3\nb,1,2\n",
        "total": "Total,1,2\n",
        "sums": "Gesamt,897,300\n",
        "late inch mark": 'a,1,2\n5" pipe,1,2\n' * 30,
        "late comment": "# the end\na,1,2\n",
        "note": "\nSource: a survey,,\n",
    }.items()
}
TEXTS |= {
    "late code page": f"y,u,v\n{FILLER}é,1,2\n".encode("cp1252"),
    "long utf-16": f"y,u,v\n{FILLER}é,1,2\n".replace("\n", "\r\n").encode("utf-16"),
    "long gzip": gzip.compress(f"y,u,v\n{FILLER}".encode(), mtime=0),
    "row counter": "y,id\n" + "".join(f"a,{row}\n" for row in range(300)),
    "late column": "y,u,v\n" + "a,1,\n" * 300 + "b,2,0.3\n",
    "no text": f"y,u,v\n{FILLER}".encode("utf-16-le"),
    "header alone": "y,u,v\n",
}


def in_pieces(monkeypatch, size):
    monkeypatch.setattr(memory, "most_held", lambda: 0)
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(delimited, "PIECE_BYTES", size)
    monkeypatch.setattr(formats, "PIECE_CELLS", size)
    monkeypatch.setattr(formats, "ROW_GROUP_ROWS", size)
    monkeypatch.setattr(tabular, "VALUES_AT_ONCE", 100)


@pytest.mark.parametrize("name", TEXTS)
def test_pieces_read_like_the_whole(name, tmp_path, monkeypatch, capsys):
    def outcome():
        try:
            model = backpass.compile(ECHO, device="numpy")
            model.fit(path)
            return model._labelling, model.predict(path), capsys.readouterr().err
        except backpass.DataError as error:
            return re.sub(r"\(.* more like it.*", "", str(error)), capsys.readouterr().err

    path, text = tmp_path / "table", TEXTS[name]
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    whole = outcome()
    in_pieces(monkeypatch, 7 if name in FORMS else 401)
    np.testing.assert_equal(outcome(), whole)
    assert len(whole) == 2 or len(TableSource(path).open().pieces) > 1


def test_one_column_keeps_its_gaps_across_pieces(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text('t\n1.0\n""\n\n""\n3.0\n')
    in_pieces(monkeypatch, 3)
    parts = TableSource(tmp_path / "t.csv").open().column("t").parts()
    assert [cell for part in parts for cell in part.cells.written()] == ["1.0", "", "", "3.0"]


@pytest.mark.parametrize("output", ["out.csv", "out.npz"])
def test_predict_keeps_columns_beside_their_rows(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(200)
    frame = pl.DataFrame({"y": rows % 3, "u": rows / 7, "id": ["n" * row for row in rows]})
    frame.write_parquet("t.parquet", row_group_size=64)
    in_pieces(monkeypatch, 150)
    model = backpass.compile(ECHO.replace("rest", '"u"'), device="numpy")
    model.fit("t.parquet")
    model.save("run")
    monkeypatch.setattr(run, "PREDICTED_AT_ONCE", 100)
    assert main(["predict", "run", "--data", "t.parquet", "--keep", "id", "-o", output, "--device", "numpy"]) == 0
    result = np.load(output) if output == "out.npz" else pl.read_csv(output).fill_null("")
    assert list(result["id"]) == list(frame["id"])
    assert list(result["label"]) == list(frame["y"])
