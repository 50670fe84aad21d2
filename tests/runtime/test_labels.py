import csv
import json
import random
import tracemalloc

import pytest

from pgc_core import InputError
from pgc_runtime.data.labels import Label, label_key, read_labels
from pgc_runtime.media.labelled import read_clips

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


WORDS = ["zero", "one", "two", "3d printer", "four, or more", "5", "six", "7 up", "eight", "nine"]
STYLES = [
    *("{} {}", "{}  {}", "{}\t{}", "{}: {}", "{}. {}", "{}) {}", "({}) {}", "[{}] {}", "#{} {}"),
    *("{} - {}", "{}={}", "{} -> {}", "{};{}", "{}|{}", "{:03} {}", " {}: '{}',", '"{}": "{}",'),
    *("{1} {0}", "{1}\t{0}", "{1}: {0}", "{1};{0}"),
]


@pytest.mark.parametrize("style", STYLES)
def test_numbered_lines_go_by_their_numbers(tmp_path, style):
    for seed in range(8):
        lines = [style.format(index, word) for index, word in enumerate(WORDS, seed % 2)]
        random.Random(seed).shuffle(lines)
        title = ["", "Labels:\n", "# from training\n", "Door camera classes\n\n"][seed // 2]
        assert names_in(tmp_path, title + "\n".join(lines), "a.txt") == WORDS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "1,dog\n0,cat\n2,fox"),
        ("a.csv", "dog,1\ncat,0\nfox,2"),
        ("a.csv", "dog,2\ncat,1\nfox,3"),
        ("a.csv", "2 fox\n0 cat\n1 dog"),
        ("a.csv", "id,name\n2,dog\n1,cat\n3,fox"),
        ("a.csv", ",label\n1,dog\n0,cat\n2,fox"),
        ("a.csv", "name,label\ndog,1\ncat,0\nfox,2"),
        ("a.csv", "id,name\n4,cat\n17,dog\n90,fox"),
        ("a.csv", "name,pictures\ncat,40\ndog,17\nfox,90"),
        ("a.csv", "Door report\n\nlabel\ncat\ndog\nfox"),
        ("a.txt", "Target\tClass\n1\tdog\n0\tcat\n2\tfox"),
        ("a.txt", "index name\n2 dog\n1 cat\n3 fox"),
        ("a.txt", "002.dog\n001.cat\n003.fox"),
        ("a.txt", "1_dog\n0_cat\n2_fox"),
        ("a.txt", "{1: 'dog',\n 0: 'cat',\n 2: 'fox'}"),
        ("a.yaml", "path: data\nnc: 3\nnames:\n  1: dog\n  0: cat\n  2: fox\n"),
        ("a.csv", 'sep=,\ncat\n""\ndog\nfox'),
        ("a.txt", "```text\ncat\ndog\nfox\n```"),
        ("a.json", '["cat", "dog", "fox"]'),
        ("a.json", '{"dog": 1, "cat": 0, "fox": 2}'),
        ("a.json", '{"1": ["n1", "dog"], "0": ["n0", "cat"], "2": ["n2", "fox"]}'),
        ("a.json", '{"size": 3, "id2label": {"1": "dog", "0": "cat", "2": "fox"}}'),
    ],
)
def test_other_ways_to_write_labels(tmp_path, name, text):
    assert names_in(tmp_path, text, name) == ["cat", "dog", "fox"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    "names",
    [
        "8/5/0/1",
        "2 people/1 person/3 people/0 people",
        "1 person/2 people",
        "nobody/1 person/2 people/3 or more",
        "3 stars/1 star/2 stars",
        "30 mph/20 mph/stop",
        "4 wheel drive/2 door coupe/18 wheeler",
        "2-way switch/1-way valve/7-eleven",
        "1.5 litre/2.5 litre",
        "1 euro/2 pounds/5 dollars/10 yen",
        "zone 2/zone 1/zone 3",
        "route 66/area 51",
        "lane 1/gate 2",
        "cat/1 dog/bird/2 mice/fox",
        "box/bottle/label/cap/lid",
        "cardboard box/name/class/category/index",
        "box/tag, label/cap/lid",
    ],
)
def test_names_that_only_look_like_numbers_or_headings_stay(tmp_path, name, names):
    assert names_in(tmp_path, names.replace("/", "\n"), name) == names.split("/")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 b\n0 a\n1 c\n3 d", "line 3: index 1 stands where 2"),
        ("0: a\n5: b", "no gap"),
        ("2 b\n1 a\nc\n0 d", "line 3 has no number"),
        ("2 dogs\n1 cat", "may be counts"),
        ("gate 2\nlane 1", "part of the names"),
        ("1 cat\n0 dog\n2 unused\n3 unused", "part of the names"),
        ("Things at the door\nlabel\ncat\ndog", "line 2: 'label' may be a heading"),
        ("box,red\nlabel,blue\ncap,red", "line 2: 'label' may be a heading"),
        ('"big\ndog"\ncat', "close its quotes"),
        ("id,name\n7,a\n3,b", "no gap"),
    ],
)
def test_a_doubtful_list_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        names_in(tmp_path, text)


def test_the_benchmarks_label_files(tmp_path):
    (tmp_path / "a.csv").write_text("index,mid\n1,petting_cat\n0,pumping_fist\n")
    assert read_labels(tmp_path / "a.csv") == [Label(x, x) for x in ("pumping_fist", "petting_cat")]
    text = "index,mid,display_name\n0,vgg_0,male speech_ man speaking\n1,vgg_1,guinea_pig"
    assert names_in(tmp_path, text) == ["male speech, man speaking", "guinea_pig"]
    assert len({label_key(f"male speech{x}man") for x in ("_ ", ", ", ",_", "_")}) == 1


def test_a_class_number_is_the_same_as_a_float():
    assert label_key("7.0") == label_key("7") != label_key("7.05")


def files_in(listing):
    return [[path.name for path in clip.paths] for clip in read_clips(listing)]


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("True", "False"), (1, 0)])
def test_a_missing_sensor_is_left_out(tmp_path, caplog, yes, no):
    entry = {"wav": "a.wav", "labels": "x", "video_id": "a", "video_path": "frames"}
    flags = [(no, no), (yes, no), (no, yes)]
    data = [entry | {"missing_a": a, "missing_v": v} for a, v in [*flags, (yes, yes)]]
    (tmp_path / "a.json").write_text(json.dumps({"data": data}))
    rows = [f"a.jpg,a.wav,x,{a},{v}" for a, v in flags]
    (tmp_path / "a.csv").write_text("\n".join(["image,audio,label,missing_a,missing_v", *rows]))
    for name in ("a.json", "a.csv"):
        assert files_in(tmp_path / name) == [["a.jpg", "a.wav"], ["a.jpg"], ["a.wav"]]
    assert "1 of the clips" in caplog.text


def test_a_long_list_takes_a_few_times_its_size(tmp_path):
    rows = (f"clips/{index:07}.mp4,class {index % 9}\n" for index in range(20_000))
    size = (tmp_path / "a.csv").write_text("path,label\n" + "".join(rows))
    tracemalloc.start()
    clips = read_clips(tmp_path / "a.csv")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * size
    assert (clips[-1].label, clips[-1].paths) == ("class 1", (tmp_path / "clips/0019999.mp4",))
