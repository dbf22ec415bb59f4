"""Files as instruments, other programs and other countries write them."""

import copy
import pickle
import re
import shlex
import tempfile
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import kernelbench as kb
from kernelbench.cli import main
from kernelbench.data import text_grid

INPUTS = Path(__file__).parent / "inputs"


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="table.csv"):
        if isinstance(content, list):
            name = "table.xlsx"
            pd.DataFrame(content).to_excel(tmp_path / name, header=False, index=False)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file


@pytest.mark.parametrize(
    ("name", "names", "n_rows", "column", "values"),
    [
        ("utf8_read_as_1252.csv", ["plot", "CO₂", "mass"], 3, "CO₂", [410, 520, 630]),
        ("text_thousands.xlsx", ["price", "count"], 3, "count", [817, 1197, 2304]),
        (
            "trailing_commas.csv",
            ["dose", "hours", "rain", "delay"],
            4,
            "delay",
            [2.5, 3.25, 4, 6.5],
        ),
        ("names_with_spaces.dat", ["Load kN", "Angle deg", "Strain"], 3, "Angle deg", [2.6, -1.3]),
        ("names.arff", ["heat", "hours", "strength"], 7, "heat", [900, 950]),
        (
            "merged_header.xlsx",
            ["plot", "Wet season rain", "Wet season mass", "Dry season rain", "Dry season mass"],
            6,
            "Dry season mass",
            [0, 0.7, 1.4],
        ),
        ("stacked_header.xlsx", ["Year", "Share price", "5 Year return"], 8, "Year", [2000, 2001]),
        (
            "quarter_with_space.csv",
            ["quarter", "price", "gdp"],
            24,
            "quarter",
            [pd.Timestamp(2018, 1, 1), pd.Timestamp(2018, 4, 1)],
        ),
        ("logger_preamble.dat", ["TIMESTAMP", "RECORD", "AirT", "RH"], 8, "AirT", [11, 11.1]),
        ("footnote.csv", ["year", "mass"], 4, "mass", [1.5, 1.7, 1.6, 1.9]),
    ],
)
def test_names_and_values(name, names, n_rows, column, values):
    table = kb.read_table(INPUTS / name)
    assert (list(table), len(table)) == (names, n_rows)
    assert table[column][: len(values)].tolist() == values


@given(st.text(st.characters(categories=["L"], min_codepoint=0xC0), min_size=1, max_size=3))
def test_valid_utf8_is_utf8(letters):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "a.csv").write_bytes(f"x{letters},y\n−0.4,1\n2,3\n".encode())
        assert kb.read_table(path).to_dict("list") == {f"x{letters}": [-0.4, 2], "y": [1, 3]}


def test_other_encodings(write):
    assert kb.read_table(INPUTS / "cp1250.csv", encoding="cp1250")["město"][2] == "Łódź"
    assert kb.read_table(INPUTS / "shift_jis.csv", encoding="Shift-JIS")["地点"][0] == "東京"
    with pytest.warns(UnicodeWarning, match=r"Assumed Windows-1252.*--encoding"):
        table = kb.read_table(write("größe,y\n1,2\n".encode("cp1252")))
    assert list(table) == ["größe", "y"]
    assert "--encoding" in table.attrs["notes"][-1]
    for encoding, problem in [(None, "--encoding"), ("utf-8", "not utf-8"), ("hex", "no encoding")]:
        with pytest.raises(ValueError, match=problem):
            kb.read_table(INPUTS / "shift_jis.csv", encoding=encoding)
    assert list(kb.read_table(write("é,y\n1,2\n".encode("latin-1")), encoding="latin1")) == [
        "é",
        "y",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("t,y\n2020 Jan,1\n2020 Feb,2\n", {"t": list(pd.to_datetime(["2020-01", "2020-02"]))}),
        ("t,y\nQ4 2020,1\n2021-Q1,2\n", {"t": list(pd.to_datetime(["2020-10", "2021-01"]))}),
        ("k,5 Year,10 Year\na,1,2\nb,3,5\n", {"10 Year": [2, 5]}),
        ("10%,50%,90%\n1,2,3\n2,4,7\n", {"90%": [3, 7]}),
        ("1 kg,2\n3 kg,4\n", {"column 1": [1, 3]}),
        ("plot,,Wet,,Dry,\n,id,a,b,a,b\np,1,1,2,3,4\nq,2,5,6,7,8\n", {"Dry b": [4, 8]}),
        ("# Load kN   Angle deg\n1.5   2\n2.5   3\n", {"Angle deg": [2, 3]}),
        ("plot,mass\nPlot 1,2\nPlot 2,3\nPlot 3,\n", {"plot": ["Plot 1", "Plot 2", "Plot 3"]}),
        ("id,y\n007,1\n010,2\nA1,3\nB2,4\nC3,5\n", {"id": ["007", "010", "A1", "B2", "C3"]}),
        (
            [["year", "mass"], [2020, 1.5], [2021, 1.7], ["", ""], ["Source: us", ""]],
            {"year": [2020, 2021]},
        ),
        (
            [["k", "mass"], ["a", 1.5], ["b", 1.7], ["", ""], ["Weighed twice", ""]],
            {"k": ["a", "b"]},
        ),
        ([["x", "y"], [1.197, 1], ["1.940,73", 2], ["2.304", 3]], {"x": [1.197, 1940.73, 2304]}),
        (
            "% c\n@RELATION r\n@attribute 'a b' real\n@attribute k{x,'y, z'}\n@data\n"
            "% c\n1,x\n?,'y, z'\n",
            {"k": ["x", "y, z"]},
        ),
    ],
)
def test_their_kinds(content, expected, write):
    assert kb.read_table(write(content))[list(expected)].to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        # No row of data is taken for a title, for units or for a footnote.
        ("d,y,z\n2024-01-01,,\n2024-01-02,1.5,3\n2024-01-03,2.5,4\n", "d,y,z", 3),
        ("id,y\nA,\nB,1\nC,2\n", "id,y", 3),
        ("id,y,z\n" + "A,,\n" * 1500 + "B,1,2\n", "id,y,z", 1501),
        ("y\nNA\n1.5\n2.5\n", "y", 3),
        ("gram,oxidase\npos,pos\n+,-\n-,-\npos,neg\n", "gram,oxidase", 4),
        ("colour,name\n#ff0000,red\n#00ff00,green\n", "colour,name", 2),
        ("plot,y\nPlot 1: north,1\nPlot 2: east,2\nPlot 3: south,\n", "plot,y", 3),
        ("site,y\nA,1\nB,2\nC,3\nSource pond,\nOutlet,\n", "site,y", 5),
        ("site,y\nA,1\nB,2\nC,3\n\nD,\n", "site,y", 4),
        ("name,age\nAnn,31\nBob,25\nMax,40\nDi,22\n", "name,age", 4),
        (",group\nAnn,a\nBob,b\nCy,a\n", "index,group", 3),
        # Nor is anything else taken for data.
        ("site,y\nA,1\nB,2\nC,3\nValues are means of three replicates.,\n", "site,y", 3),
        ("x,y\n1,2\n3,4\n5,7\nEND\n", "x,y", 3),
        ("sample,Na\nA,1.5\nB,2.5\nC,3\n", "sample,Na", 3),
        (",0\n0,1.5\n1,2.5\n2,3.5\n", "index,0", 3),
        (
            "Price,Close,Open\nTicker,AB,AB\nDate,,\n2024-01-02,1,2\n2024-01-03,2,3\n",
            "Date,Close,Open",
            2,
        ),
        (",x,x\n,mean,std\ng,,\na,1,2\nb,2,3\n", "g,x (mean),x (std)", 2),
        ("x,n,z\ns,1,mm\n1,2,3\n4,5,7\n7,8,8\n", "x,n,z", 3),
        # The names are from the right row.
        ("Sample,Steel A\nx,y\n1,2\n3,4\n5,7\n", "x,y", 3),
        ("Operator,Ann\n\nTime,Load\ns,kN\n1,1.5\n2,3\n3,4.5\n4,6\n", "Time,Load", 4),
        ("Time,Load\ns,kN\nrun A,run A\n1,2\n3,4\n5,7\n6,8\n", "Time,Load", 4),
        ("x,y,z\n\ns,mm,kg\n1,2,3\n4,5,7\n7,8,8\n", "x,y,z", 3),
        ("Roster,2024,\n,,\nname,group,town\nAnn,a,X\nBob,b,Y\n", "name,group,town", 2),
        ([["", ""], ["", "y"], ["", 1.5], ["", 2.5]], "y", 2),
        # The separator is the one that fits the header too.
        ("time,y\n1/13/20 1:05 PM,1.5\n1/14/20 1:05 PM,2.5\n", "time,y", 2),
        ("time,y\n2024-01-02 01:00:00 +0000,1\n2024-01-03 01:00:00 +0000,2\n", "time,y", 2),
        ("x y\n1,5 1,25\n2,5 2,25\n3,5 3,25\n", "x,y", 3),
        ("tags,y\na;b,1\nc;d,2\n", "tags,y", 2),
        ("species\nQuercus robur\nPinus nigra\nAcer rubrum\n", "species", 3),
        ("time\n2024-01-01 10:00:00\n2024-01-01 11:00:00\n", "time", 2),
        ('id,address\n1,"1 High St,\nLeeds, UK"\n2,x\n3,y\n', "id,address", 3),
        ("n,k,y\n" + '1,"line one\nline two of it",1.5\n' * 2000, "n,k,y", 2000),
        ("@relation r\n@attribute a real\n@attribute n {1,more}\n@data\n1\tmore\n2\t1\n", "a,n", 2),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_whole_table_and_nothing_else(content, names, n_rows, write):
    table = kb.read_table(write(content))
    assert (",".join(table), len(table)) == (names, n_rows)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("id,conc\nA,<0.1\nB,1.5\nC,2.5\nD,3.5\n", "line 2, column 'conc'"),
        ("id,conc\nA,nd\nB,1.5\nC,2.5\nD,3.5\n", "line 2, column 'conc'"),
        ("id,y,z\nA,1\nB,1,2\nC,2,3\nD,3,4\n", "line 2 does not fit"),
        ("site,y\nLeeds, UK,1\nB,1\nC,2\nD,3\n", "line 2 does not fit"),
        ("site,y,z\nA,1,2\nB,2,3\nC,3,4\nsite 4\n", "line 5 does not fit"),
        ("id,y,note\nA,1,\nB,2,\nC,3,\nD,n.d.,lost: tube broke\n", "line 5, column 'y'"),
        ("d,y\n2024-01-05,1\n2024-01-02,2\n2023,3\n", "line 4, column 'd'"),
        ("tag,group\na,b\n#c,d\ne,f\n", "line 3 starts with #"),
        ("x,y\n1,2\n3,4\n5,7\n6,8\n\nname,town\nAnn,Oslo\n", "line 7"),
        ("Country,2019,2020\nA,1.5,2.5\nB,3.5,4.5\n", "line 1.*may be a header"),
        ("k,y\na,2\nb,3\nTotal (all sites),5\n", "line 4 looks like a summary"),
    ],
)
def test_a_doubtful_row_is_named_and_never_dropped(content, problem, write):
    with pytest.raises(ValueError, match=problem):
        kb.read_table(write(content))


def test_years_under_a_title_or_a_merged_header(write):
    merged = write(",Men,,Women,\nregion,2019,2020,2019,2020\nA,1.5,2.5,3.5,4.5\nB,1,2,7,4\n")
    with pytest.raises(ValueError, match=r"line 2.*--header"):
        kb.read_table(merged)
    assert kb.read_table(merged, header=True)["Women 2019"].tolist() == [3.5, 7]
    titled = write('"Data Source","WDI",\n\n"Name","Code","2019","2020"\nA,a,1.5,2\nB,b,3,9\n')
    assert kb.read_table(titled, header=True)["2020"].tolist() == [2, 9]


def test_cells_that_resemble_others(write):
    path = write("d,season,element\n2024-01-01,2001-02,Na\n9999-12-31,2002-03,K\n")
    table = kb.read_table(path, missing="9999-12-31")
    assert table["d"].isna().tolist() == [False, True]
    assert table[["season", "element"]].loc[0].tolist() == ["2001-02", "Na"]


@pytest.mark.parametrize(
    "cell",
    ["x" * 200_000, '"' + "a, b c\n".ljust(40, "d")[:-1].replace("\n", " ") * 5000 + '"'],
    ids=["word", "prose"],
)
def test_a_long_cell(cell, write):
    table = kb.read_table(write(f"k,y\na,1\n{cell},2\nb,3\n"))
    assert table.to_dict("list") == {"k": ["a", cell.strip('"'), "b"], "y": [1, 2, 3]}


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    days = pd.date_range("2024-01-01", periods=3, name="day")
    stored = {
        "n": pd.array([1, None, -999], "Int64"),
        "k": pd.Categorical(["a", None, "b"]),
        "price": [Decimal("1.5"), Decimal("2.25"), None],
    }
    pd.DataFrame(stored, days).to_parquet(path := tmp_path / "a.parquet")
    table = kb.read_table(path, missing=-999)
    assert table["day"].tolist() == list(days)
    assert_array_equal(table[["n", "price"]], [[1, 1.5], [np.nan, 2.25], [np.nan, np.nan]])
    assert table["k"].fillna("").tolist() == ["a", "", "b"]
    pd.DataFrame({"id": [2**60 + 1], "parts": [[1, 2]]}).to_parquet(path)
    with pytest.raises(ValueError, match=r"'parts'.*--drop"):
        kb.read_table(path)
    assert kb.read_table(path, text="id", drop="parts")["id"][0] == str(2**60 + 1)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match="not a Parquet file"):
        kb.read_table(path)


CELLS = st.sampled_from(["a", "b c", "d,e", 'f"g', "h\ni", "j;k"])
NUMBERS = st.one_of(st.floats(-1e6, 1e6), st.just(np.nan))


@given(
    st.lists(st.tuples(st.integers(0, 9), CELLS, NUMBERS), min_size=1, max_size=30),
    st.sampled_from(["", "\n", "# a note\n", ",,\n", "---,---,---\n"]),
    st.integers(1, 200),
    st.data(),
)
def test_blocks_of_any_size_give_what_was_written(rows, litter, size, data):
    expected = pd.DataFrame([(1, "a", 0.5)] * 30 + rows, columns=["n", "k", "y"])
    texts = [row.to_csv(index=False, header=False) for _, row in expected[30:].groupby(level=0)]
    texts.insert(data.draw(st.integers(0, len(texts))), litter)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_grid, "_BLOCK_BYTES", size)
        patch.setattr(text_grid, "_BLOCK_BYTES_PER_COLUMN", 0)
        (path := Path(folder) / "a.csv").write_text("n,k,y\n" + "1,a,0.5\n" * 30 + "".join(texts))
        assert_frame_equal(kb.read_table(path), expected.astype({"n": float}))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("1,a", "does not fit"),
        ('1,"a,b"', "does not fit"),
        ("1,a,2,3", "does not fit"),
        ("1,a,oops", "column 'y'"),
        ('1,"a,2', "opens a quotation"),
        ("#x,a,2", "starts with #"),
    ],
)
def test_a_fault_deep_in_a_file_is_named_by_its_line(line, problem, write, monkeypatch):
    monkeypatch.setattr(text_grid, "_BLOCK_BYTES", 0)
    rows = "1,a,2.5\n" * 5000
    with pytest.raises(ValueError, match=f"line 10005,? {problem}"):
        kb.read_table(write(f'n,k,y\n{rows}\n1,"a\nb",2\n{rows}{line}\n{rows}'))


def test_what_only_late_rows_show(write):
    rows = "1;2;;3\n" * 5000
    table = kb.read_table(write(f"a;b;c;d\n{rows}1.234;2,5;True;-\n{rows}\nSource: a survey\n"))
    assert len(table) == 10_001
    assert table.loc[5000].fillna("gap").tolist() == [1234, 2.5, "True", "gap"]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d-%b-%y %H:%M"]
)
def test_many_dates(form, write):
    times = pd.date_range("2024-01-01", periods=3000, freq="7h")
    table = kb.read_table(write("t,y\n" + "".join(f"{t},1\n" for t in times.strftime(form))))
    assert table["t"].tolist() == list(times)


def test_memory_is_in_proportion(write):
    path = write("a,b\n" + "123,4567\n" * 1_000_000)
    tracemalloc.start()
    table = kb.read_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Reading sets aside room for the largest file, but touches only what it needs.
    assert peak < 200 * 2**20 + 3 * table.memory_usage().sum()


def test_a_wide_table_does_not_copy_its_names_for_each_column(write):
    wide = pd.DataFrame(np.arange(30 * 4000.0).reshape(30, -1)).add_prefix("w")
    table = kb.read_table(write(wide.to_csv(index=False)))
    assert_frame_equal(table, wide)
    assert copy.deepcopy(table.attrs)["columns"] is table.attrs["columns"]
    assert pickle.loads(pickle.dumps(table)).attrs == table.attrs


#: A file; and for each option that its message names, the words that follow the option.
SUGGESTIONS = [
    ("t,y\n01/02/2024,1\n03/02/2024,2\n", {"--dayfirst": "", "--monthfirst": ""}),
    ("x;y\n1,234;1\n5,678;2\n", {"--decimal": ","}),
    ([["x", "y"], ["1.234", 1], ["5.678", 2]], {"--decimal": "."}),
    ("x,y\n1,1\n2,2\noops,3\n4,4\n", {"--missing": "oops", "--text": "x", "--drop": "x"}),
    (
        "t,y\n2024-01-01,1\n2024-01-02,2\nsoon,3\n",
        {"--missing": "soon", "--text": "t", "--drop": "t"},
    ),
    ("street,y\n3 Main,1\n12 Oak,2\n", {"--text": "street"}),
    ("400,410,y\n1,2,3\n4,5,6\n", {"--header": "", "--skip": "1", "--no-header": "--missing y"}),
    ("land,1990,1991,1992\nA,5,3,8\nB,1,9,2\n", {"--header": "", "--no-header": "", "--skip": "1"}),
    (
        "Year,2020\nname,mass\na,1\nb,2\nc,4\nd,3\n",
        {"--skip": "1", "--missing": "mass", "--text": "2", "--drop": "2"},
    ),
    ("Gain,2\n" * 30 + "x,y,z\n1,2,3\n3,4,6\n", {"--skip": "30"}),
    ("y\n1,5\n2,5\n3,25\n", {"--decimal": ","}),
    ("t,y\n2024-02-28,1\n2024-02-30,2\n", {"--text": "t"}),
    ("year,a\n1990,1,2\n1991,3,4\n", {"--no-header": ""}),
    ("x,y\n1,2\n".encode("utf-16-le"), {"--encoding": "utf-16-le"}),
    ((INPUTS / "shift_jis.csv").read_bytes(), {"--encoding": "shift_jis"}),
]


@pytest.mark.parametrize(("content", "remedies"), SUGGESTIONS)
def test_every_option_that_a_message_names_works(content, remedies, write, capsys):
    path = str(write(content))
    assert main(["inspect", path]) == 1
    message = capsys.readouterr().err
    assert set(re.findall(r"--[a-z-]+", message)) == set(remedies)
    for option, words in remedies.items():
        assert option != "--skip" or f"--skip {words}" in message
        assert main(["inspect", path, option, *shlex.split(words)]) == 0, capsys.readouterr().err


def test_no_suggestion_goes_untested():
    source = Path(text_grid.__file__).parent
    reader = "".join(
        path.read_text() for path in source.glob("*.py") if path.stem != "time_columns"
    )
    tested = {option for _, remedies in SUGGESTIONS for option in remedies} | {"--sheet"}
    assert set(re.findall(r"(?<=\s)--[a-z][a-z-]+", reader)) == tested
