import gzip
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import kernelbench as kb
from kernelbench.data import grid


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return kb.read_table(tmp_path / name, **options)

    return write_and_read


CLEAN = "größe,kind,y\n1234.5,a b,-2\n0.25,c,\n3,c,1e3\n"
SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "spaces around cells": CLEAN.replace("a b", '" a b"').replace(",c,1", ", c ,1"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "source": CLEAN + "\nSource: our survey, 2024\n* estimated\n",
    "padded note": CLEAN + "Note: two were lost,,\n",
    "prose with a number": "Site 4,1998,,,\nSamples taken in,2020,and 2021\n" + CLEAN,
    "a comment between rows": CLEAN.replace("\n0", "\n# checked\n0"),
    "dashes": CLEAN.replace("y\n", "y\n,-,-\n"),
    "many crlf comments": ("# note \n" * 60 + CLEAN).replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": "größe;kind;y\n1.234,5;a b;-2\n0,25;c;NA\n3;c;1000\n",
    "thousands": 'größe,kind,y\n"1,234.5",a b,(2)\n0.25,c,#N/A\n3,c,"1,000"\n',
    "titles and gaps": "My study,,\n,,\n# a note, with a comma\n"
    + CLEAN.replace("\n0", "\n\n0")
    + ",,\n",
    "units row": CLEAN.replace("y\n", "y\ncm,,cm\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "aligned": 'größe  kind   y\n1234.5 "a b" −2\n  0.25  c     ?\n  3     c   1e3\n',
    "commented header": "# " + CLEAN,
    "r row names": '"größe","kind","y"\n"1",1234.5,"a b",-2\n"2",0.25,"c",NA\n"3",3,"c",1000\n',
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name, read):
    expected = pd.DataFrame(
        {"größe": [1234.5, 0.25, 3], "kind": ["a b", "c", "c"], "y": [-2, np.nan, 1e3]}
    )
    assert_frame_equal(read(SAME[name]), expected)


@given(
    st.lists(st.lists(st.floats(-1e9, 1e9), min_size=3, max_size=3), min_size=2, max_size=8),
    st.sampled_from([",", "\t", " ", "   ", "|"]),
)
def test_numbers_come_back_exactly(rows, separator):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "numbers.txt.gz"
        path.write_bytes(
            gzip.compress("\n".join(separator.join(map(repr, row)) for row in rows).encode())
        )
        assert_array_equal(kb.read_table(path), rows)


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-02-01", "2024-02-13"),
        ("01/02/2024", "13/02/2024"),
        ("2/1/2024", "2/13/2024"),
        ("01.02.2024", "13.02.2024"),
        ("1-Feb-24", "13-Feb-24"),
        ("1 February 2024", "2024/02/13"),
        ("20240201", "20240213"),
    ],
)
def test_date_spellings(dates, read):
    table = read(f"date,y\n{dates[0]},1.5\n{dates[1]},2\n")
    assert table["date"].tolist() == [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 2, 13)]


@pytest.mark.parametrize(
    ("content", "problem", "fix", "first"),
    [
        (
            "t,y\n01/02/2024,1\n03/02/2024,2\n",
            "line 2.*day or month",
            {"dayfirst": True},
            pd.Timestamp(2024, 2, 1),
        ),
        ("x;y\n1,234;1\n5,678;2\n", "line 2.*thousands", {"decimal": ","}, 1.234),
        ("x,y\n1,1\n2,2\noops,3\n4,4\n", "line 4, column 'x': 'oops'", {"missing": "oops"}, 1),
        ("x,y\n1,1\n2,2\n3+,3\n4,4\n", "line 4, column 'x'", {"text": "x"}, "1"),
        ("400,410,y\n1,2,3\n4,5,6\n", "line 1.*may be a header", {"header": True}, 1),
    ],
)
def test_what_is_ambiguous_names_its_line_and_has_an_option(content, problem, fix, first, read):
    with pytest.raises(ValueError, match=problem):
        read(content)
    assert read(content, **fix).iloc[0, 0] == first


@pytest.mark.parametrize(
    ("content", "name", "problem"),
    [
        ("", "a.csv", "empty"),
        ("x,y\n1,<0.1\n2,3\n3,4\n4,5\n", "a.csv", "line 2, column 'y'"),
        ('x,y,z\n1,2,a\n3,4,"about\n5,6,b\n7,8,c\n', "a.csv", "line 3 opens a quotation"),
        ("k,y\na,2\nb,3\nMean,2.5\nn,2\n", "a.csv", "line 4 looks like a summary"),
        ("k,y\na,2\n#b,3\nc,4\n", "a.csv", "line 3 starts with #"),
        ("land,1990,1991,1992\nA,5,3,8\nB,1,9,2\n", "a.csv", "may be a header"),
        ("year,a\n1990,1,2\n1991,3,4\n", "a.csv", "2 names"),
        ("x,y\n800,2\n1.2 k,4\n", "a.csv", "same unit"),
        ("x,y\n1,2\n3\n4,5\n6,7\n", "a.csv", "line 3 does not fit"),
        ("x,y,z\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "a.csv", "line 2 does not fit"),
        ("k,y\na,2\nb,3\nTotal,5\n", "a.csv", "line 4 looks like a summary"),
        ("x,y\n1 kg,2\n3 lb,4\n", "a.csv", "same unit"),
        ("x,y\n1,2\n", "a.xlsx", "not a workbook"),
        ("x,y\n1,2\n", "a.csv.gz", "gzip"),
        ("1 1:2\n2 999999999:1\n", "a", "limit"),
    ],
)
def test_refusals(content, name, problem, read):
    with pytest.raises(ValueError, match=problem):
        read(content, name)


def test_preambles_timestamps_and_short_years(read):
    table = read(
        "Station\tOslo\nUnits\tmm\ntime\train\n2024-01-15 12:00\t3.5\n2024-01-15 13:00\t4\n"
    )
    assert table.to_dict("list") == {
        "time": list(pd.date_range("2024-01-15 12:00", periods=2, freq="h")),
        "rain": [3.5, 4],
    }
    assert read("t,y\nJan-59,1\nJan-80,2\nJan-03,3\n")["t"].dt.year.tolist() == [1959, 1980, 2003]
    assert "--missing 99" in read("a,y\n1,1\n99,2\n3,3\n").attrs["warnings"][0]


def test_the_size_limit_counts_decompressed_bytes(read, monkeypatch):
    monkeypatch.setattr(grid, "SIZE_LIMIT", 2**20)
    with pytest.raises(ValueError, match="more than 1 MB"):
        read(gzip.compress(b"1,2\n" * 2**19), "a.csv.gz")


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_workbooks_and_sheets(suffix, tmp_path):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3), "y": [1.234, 2, 3]})
    with pd.ExcelWriter(tmp_path / f"book.{suffix}") as book:
        table.to_excel(book, sheet_name="first", index=False)
        table[:2].to_excel(book, sheet_name="second", index=False, startrow=2, startcol=1)
    with pytest.raises(ValueError, match="--sheet"):
        kb.read_table(tmp_path / f"book.{suffix}")
    assert_frame_equal(
        kb.read_table(tmp_path / f"book.{suffix}", sheet="second"), table[:2], check_dtype=False
    )


SHAPES = {
    **{
        "airfoil_self_noise.dat": (1503, 6),
        "data_akbilgic.xlsx": (536, 10),
        "CASP.csv": (45730, 10),
    },
    **{"Concrete_Data.xls": (1030, 9), "ENB2012_data.xlsx": (768, 10), "abalone.data": (4177, 9)},
    **{
        "yacht_hydrodynamics.data": (308, 7),
        "winequality-red.csv": (1599, 12),
        "kin8nm.txt": (8192, 9),
    },
    **{"kin40k.csv.gz": (40000, 9), "power_plant.txt": (9568, 5), "pol.csv.gz": (15000, 27)},
    **{
        "heart_scale": (270, 14),
        "svmguide1": (3089, 5),
        "svmguide1.t": (4000, 5),
        "a9a": (32561, 124),
    },
    **{"a9a.t": (16281, 124), "spambase.data": (4601, 58), "magic04.data": (19020, 11)},
    **{
        "letter-recognition.data": (20000, 17),
        "Photoswitch.csv": (405, 34),
        "ESOL.csv": (1128, 10),
    },
    **{
        "Lipophilicity.csv": (4200, 3),
        "co2_1959_1997.csv": (468, 2),
        "airline-passengers.csv": (144, 2),
    },
    **{"daily-min-temperatures.csv": (3650, 2), "monthly-sunspots.csv": (2820, 2)},
    **{"untidy/auto-mpg.data": (398, 9), "untidy/ozone_R_write_table.txt": (122, 13)},
    **{"untidy/co2_weekly_mlo.txt": (2425, 9), "untidy/AirQualityUCI.csv": (9357, 15)},
}


@pytest.mark.parametrize("name", SHAPES)
def test_public_files(name, data):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert kb.read_table(data / name).shape == SHAPES[name]
    assert [
        "kept as text" in str(w.message) for w in caught if w.category is not DeprecationWarning
    ] == [True] * 2 * (name == "Photoswitch.csv")


def test_public_values(data):
    assert_array_equal(kb.read_table(data / "kin8nm.txt"), np.loadtxt(data / "kin8nm.txt"))
    workbook = kb.read_table(data / "data_akbilgic.xlsx")
    for path in (data / "untidy").glob("istanbul_*"):
        table = kb.read_table(path)
        assert_array_equal(table["date"], workbook["date"])
        assert_allclose(table.iloc[:, 1:], workbook.iloc[:, 1:], atol=5e-8)  # The CSV files round.
    assert kb.read_table(data / "untidy/auto-mpg.data").iloc[:, 3].astype(float).isna().sum() == 6
    air = kb.read_table(data / "untidy/AirQualityUCI.csv", missing=-200)
    assert air.select_dtypes("number").shape[1] == 13
    assert air.loc[0, ["Date", "CO(GT)"]].tolist() == [pd.Timestamp(2004, 3, 10), 2.6]
    assert air.select_dtypes("number").min(axis=None) > -5
    weekly = data / "untidy/co2_weekly_mlo.txt"
    assert "--missing -999.99" in kb.read_table(weekly).attrs["warnings"][0]
    assert kb.read_table(weekly, missing="-999.99").min(axis=None) >= 0


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("co2-mm-mlo.csv", "6 names.*7 fields"),
        ("Algerian_forest_fires.csv", "line 126 does not fit"),
        ("daily-minimum-temperatures-in-me.csv", r"line 567.*'\?0.2'"),
    ],
)
def test_public_files_that_need_mending(name, problem, data):
    with pytest.raises(ValueError, match=problem):
        kb.read_table(data / "untidy" / name)
