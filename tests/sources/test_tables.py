import csv

import pytest

from loopclosure.errors import InputError
from loopclosure.tables import read_table, write_csv


def table(folder, content):
    (folder / "table.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / "table.txt")


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2\n3 4e1",
        "\ufeff1.5,-2\r\n3,40\r\n",
        "1.5, -2\r3 ,40\r",
        "  1.5\t-2\t\n\n\t\t\n3 \t 40 # the end\n",
        '"a";"b"\n"1,5";"\N{MINUS SIGN}2"\n3;40\n;\n',
        "1,5 -2,0\n3,0 40,0\n",
        "Survey 2024\n\n% made by hand\n,a,b,\n,1.5,-2,\n,3,+40,\n",
    ],
)
def test_the_same_numbers_however_they_are_typed(text, tmp_path):
    assert table(tmp_path, text).numbers().tolist() == [[1.5, -2], [3, 40]]


def test_columns_by_name(tmp_path):
    found = table(tmp_path, '# Label, Start time [s], End\n"hall, east", 1, 2\nyard, 3, 4\n')
    assert [found.column(name) for name in ("label", "start", "end", "stop")] == [0, 1, 2, None]
    assert found.rows[0][0] == "hall, east"


@pytest.mark.parametrize(
    "text",
    [
        "1403715273.262143001",
        "1403715273262.143001",
        "1403715273262143.001",
        "1403715273262143001",
        "2014-06-25 16:54:33.262143001",
    ],
)
def test_times_keep_every_nanosecond(text, tmp_path):
    assert table(tmp_path, text).nanoseconds(0) == [1403715273262143001]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("1 2\n3\n4 5", "line 2: 1 columns"),
        ("1;2\n1,234;5", "line 2.*'1,234'"),
        ("a,b\n#DIV/0!,2\n3,4", "line 2.*'#DIV/0!'"),
        ("query,match\nn/a,2\n3,4", "line 2.*'n/a'"),
        ("NA NA\n- 2\n3 4", "line 1.*'NA'"),
        ("query;match\nl7;2\n3;4", "line 2.*'l7'"),
        ("time\nNaN\n3", "line 2.*'NaN'"),
        ("1 2\nnan 4", "line 2.*'nan'"),
        ("1 2\n1e999 4", "line 2.*too large"),
        ("1 2".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_names_its_line(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, content).numbers()


def test_written_text_stays_text(tmp_path):
    write_csv(tmp_path / "a.csv", ["name", "value"], [["=1+1", -1.5], ['a,"b"\rc', None], ["caf\udce9", 2]])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-1.5"], ['a,"b"\nc', ""], ["caf?", "2"]]
