"""One table, saved in many ways, gives the same values."""

import gzip
import io
import sys

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import backpass
from backpass.data.files import DataSource
from backpass.runtime.tables import kinds
from backpass.runtime.tables.sources import TableSource

CSV = "town,mass,length\nZürich,3750,39.5\nCafé,NA,0.25\nZürich,12,-7\n"
GERMAN = CSV.replace(",", ";").replace(".", ",")
COLUMNS = {"town": ["Zürich", "Café", "Zürich"], "mass": [3750, None, 12], "length": [39.5, 0.25, -7]}
ROWS = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pl.DataFrame(COLUMNS).write_parquet(file)
    return file.getvalue()


FORMS = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("3750", "3.750"),
    "thousands commas": CSV.replace("3750", '"3,750"'),
    "minus sign": CSV.replace("-", "−"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "title": "Survey of 2024, final\n\n" + CSV,
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CSV.replace("\nC", "\n\n  \nC") + ",,\n",
    "padding": CSV.replace(",", " , "),
    "trailing separator": CSV.replace("\n", ",\n"),
    "upper case": CSV.replace("town,mass", "TOWN,Mass"),
    "decomposed accent": CSV.replace("ü", "u\u0308", 1),
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le")},
    "spaces": 'town   mass length\n Zürich 3750  39.5\n Café     NA  0.25\n"Zürich"  12\t-7\n',
    "comments": "# a logger, v2, site 3\n#started: today\n" + CSV.replace("\nC", "\n# one, more, thing\n#x\nC"),
    "bare comments": "#made by me\n#v,w,x,y,z\n" + CSV + "#one,more,long,thing\n",
    "spaces and decimal commas": GERMAN.replace(";", "   "),
    "units in words": CSV.replace("length\n", "length\n,grams,millimetres\n"),
    "commented header": "# by NumPy\n# " + CSV,
    "code fence": f"```csv\n{CSV}```\n",
    "units": CSV.replace("length\n", "length\n,g,(mm)\n"),
    "group names": "Place,Size,\n" + CSV,
    "export details": "Exported:,2024,\nBy,me,\n" + CSV,
    "quotes after spaces": CSV.replace("Café,NA,0.25", '"Café", "NA", "0.25"'),
    "accountant": CSV.replace("-7", "(7.00)").replace("3750", '"$3,750"'),
    "trailing minus": CSV.replace("-7", "7-"),
    "full width": CSV.replace("39.5", "３９．５"),
    "error cell": CSV.replace("NA", "#DIV/0!"),
    "totals": CSV + "Total,3762,32.75\n",
    "gzip": gzip.compress(CSV.encode()),
    "parquet": parquet(),
    "xlsx": workbook(notes=[["Read me"]], data=[["Survey"], [], *ROWS]),
    "pandas": pd.DataFrame(COLUMNS),
    "polars": pl.DataFrame(COLUMNS),
}


@pytest.fixture
def read(tmp_path):
    def opened(contents, sheet=None, **form):
        if not isinstance(contents, str | bytes):
            return TableSource(contents).open()
        path = tmp_path / "table.txt"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        assert DataSource(None, path).is_table()
        return TableSource(path, sheet, **form).open()

    return opened


def values(table, key, as_numbers=True):
    column = table.column(key)
    [part], field = column.parts(), kinds.quantity(column, must_be_one=True) if as_numbers else kinds.TEXT
    if as_numbers:
        return [None if value != value else value for value in part.values(field)]
    labels, codes = part.labels(field)
    return [labels[code] for code in codes]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_values(read, form):
    table = read(FORMS[form])
    assert len(table.columns) == 3
    assert {name: values(table, name, name != "town") for name in COLUMNS} == COLUMNS


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("7,4;0,7;5\n7,8;0,88;6\n", [5, 6]),
        ("red,1.5,2\nblue,2.5,3\n", [2, 3]),
        ("0,1,2\n5,3,9\n4,4,7\n", [9, 7]),
        ("k,t\n" + "".join(f"{k},{2**k}\n" for k in range(14)), [2**k for k in range(14)]),
        ("land,2000,2010\na,1500,9\nb,30,40000\n", [9, 40000]),
        ("land,2019,2020\n" + "a,1,2\nb,3,4\n" * 3, [2, 4] * 3),
        ('18.0   8  307.\t"buick skylark" 1\n15.0  4   ?\t"fiat 128"  2\n', [1, 2]),
        ("home town  t\nNew York   2\nRome       3\n", [2, 3]),
        ("k,t\n" + "".join(f"{'ab'[t % 2]},{t}\n" for t in (1, 2, 3, 4, 5, 6, 21, 9)), [1, 2, 3, 4, 5, 6, 21, 9]),
        ("k,u,v,w,t\n" + "a,1,2,3,2\nb,3,4,5,3\n" * 10 + "Gesamt,2,3,4,50\n", [2, 3] * 10),
        ("#,t\n#5,2\n#7,3\n", [2, 3]),
        ("a;t\n" + "x" * 200_000 + ";2\n", [2]),
        ("t\n0.5\n1.5\n", [0.5, 1.5]),
        ("a;b\n1,5;2,5\n", [2.5]),
        ("a;b\n1;2.500\n2;0.25\n", [2.5, 0.25]),
        ("t\n1,5\n2\n-2,25\n", [1.5, 2, -2.25]),
        ('t\n1.0\n""\n\n3.0\n', [1, None, 3]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_header_is_told_from_data(read, text, last):
    assert values(read(text), -1) == last


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a,b\n1,2\n\n3,oops\n5,6\n", r"table.txt, row 4, column 'b': 'oops' is not a number"),
        ("a,b\n1,2\n3,inf\n", r"row 3, column 'b': 'inf' is not a finite number"),
        ("a\tb\n1\t3,750\n2\t4,100\n", "'3,750' may have a decimal mark or a thousands separator; give --decimal"),
        ("a,b\n1,01/02/2024\n2,03/04/2024\n", "may have its day or its month first"),
        ('a,b\n1,"2\n3,4\n', "row 2 has a quote that is never closed"),
        ("a,b\n1,2,3\n4,5,6\n", "row 2 has 3 cells, but the table has 2 columns"),
        (CSV.encode("cp1252"), "line 2 is not text in utf-8.*--encoding windows-1252"),
        ("a;b\nx;3.750\ny;950\n", "'3.750' may have a decimal mark or a thousands separator"),
        ("a,b,c\nx,1,2\ny,3,4\nSource: a survey,,\n", "row 4, column 'a': 'Source: a survey' looks like a note"),
        ("a,b\nx,1\ny,3\n\n*provisional,\n", "looks like a note"),
        ("a,b\nx,1\ny,3\n\n*provisional\n", "row 5 has 1 cell.*delete it"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells, but the table has 3 columns"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells, but the table has 2 columns"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5,6\n", "row 302 has 4 cells"),
        ("a,b\nx,1\ny,2\nTotal,1.5\n", "row of totals"),
        ("s,b\n" + "x,2\nx,3\nx,4\nSumme,9\n" * 3 + "Gesamt,27\n", "row 14 holds the totals.*subtotals"),
        ("s,b\nAlle,27\n" + "x,2\nx,3\nx,4\n" * 3, "row 2 holds the totals"),
        ("s,b\n" + "x,2\nx,3\nx,4\n" * 3 + "Summe,27\nMittel,3\n", "row 11 holds the totals"),
        ("oops,1.5\n1,2\n3,4\n", "may be a header or data"),
        ("400,kind\n" + "300.5,ash\n500.5,oak\n" * 10, "may be a header or data"),
        ("b,b\n1,2\n", "2 columns that are called 'b'"),
        ("", "is empty"),
        (parquet()[:40], "damaged"),
        (workbook(one=ROWS, two=ROWS), "several sheets, 'one', 'two'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "binary",
)
def test_a_doubtful_table_is_refused_with_the_cause(read, contents, message):
    with pytest.raises(backpass.DataError, match=message):
        values(read(contents), "b")


def test_merged_cells_above_the_names_are_titles(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for cells, text in {"B1:D1": "Survey", "B2:B3": "town", "C2:D2": "Size"}.items():
            sheet.merge_range(cells, text)
        for number, row in enumerate(ROWS, 2):
            sheet.write_row(number, 1, row)
    table = read(file.getvalue())
    assert {name: values(table, name, name != "town") for name in COLUMNS} == COLUMNS


def test_a_sheet_can_be_chosen(read, tmp_path):
    assert values(read(workbook(one=ROWS, two=[["a", "b"], [1, 2]]), "two"), "b") == [2]
    assert DataSource.parse(f"{tmp_path}/table.txt#two") == DataSource(None, tmp_path / "table.txt", "two")


def test_a_missing_library_is_named(read, monkeypatch):
    monkeypatch.delitem(sys.modules, "backpass.runtime.tables.workbook", raising=False)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(backpass.DataError, match=r"python_calamine.*extra `tables`.*pip install .*python-calamine"):
        read(FORMS["xlsx"])
