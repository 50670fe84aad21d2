import csv
import random

import pytest

from pgc_core import InputError
from pgc_runtime.bundle.labels import read_labels

NAMES = ["dog barking", "car, passing by", "café"]


def names_in(tmp_path, text, name="labels.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return [label.name for label in read_labels(tmp_path / name)]


@pytest.mark.parametrize(
    "text",
    [
        'index,mid,display_name\n2,c,café\n0,a,dog barking\n1,b,"car, passing by"\n',
        "\ufeffIndex;Display Name\r\n0;dog barking\r\n;\r\n\r\n1;car, passing by\r\n2;café",
        "Site labels\t\n\nNAME\tINDEX\ndog barking\t1\ncar, passing by\t2\ncafé\t3\n",
        'index, display_name,\r0, dog barking ,\r1, "car, passing by",\r2, café,\r',
        'label\ndog barking\n"car, passing by"\ncafé\n',
        'dog barking\n"car, passing by"\n\ncafé\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert names_in(tmp_path, text) == NAMES


def test_one_name_a_line(tmp_path):
    assert names_in(tmp_path, "\ufeffdog barking \r\n\r\ncar, passing by\r\ncafé", "a.txt") == NAMES


def test_a_heading_and_odd_spaces_in_a_plain_list(tmp_path):
    (tmp_path / "a.txt").write_text("Labels:\r\nbig\u00a0dog\r\nlabel\r\n", encoding="utf-8")
    assert [label.name for label in read_labels(tmp_path / "a.txt")] == ["big dog", "label"]


@pytest.mark.parametrize("seed", range(20))
def test_any_written_table_reads_back_in_index_order(tmp_path, seed):
    rng = random.Random(seed)
    names = ["".join(["x", *rng.choices('ab ,;|é"', k=6), "y"]) for _ in range(rng.randint(1, 14))]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        rows = rng.sample(list(enumerate(names)), len(names))
        csv.writer(file, delimiter=rng.choice(",;\t")).writerows([("index", "display_name"), *rows])
    assert [label.name for label in read_labels(tmp_path / "a.csv")] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no labels"),
        ("index,name\n0,a\n0,b\n", "line 3: index 0 stands where 1"),
        ("index,name\n0,a\n2,b\n", "no gap"),
        ("index,name\nfirst,a\n", "whole number"),
        ("index,name\n0,\n", "no name"),
        ("index,name\n0,car, passing\n", "quotes"),
        ('index,name\n0,"a\n1,b\n', "close its quotes"),
        ("0,/m/1,a\n1,/m/2,b\n", "no header"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        names_in(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(tmp_path, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        names_in(tmp_path, "café\nb\n", encoding=encoding)
