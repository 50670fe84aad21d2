"""Class folders as people have them: in splits, with leftovers and with copies."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import error_line, invoke
from pgc_core import InputError
from pgc_export.backbones.trained import read_trained
from pgc_export.cli import train
from pgc_runtime.cli.main import main
from pgc_runtime.media.labelled import read_class_folders, read_clips

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)


def names(clips):
    return [str(clip.paths[0].relative_to("data")) for clip in clips]


def test_each_command_reads_its_own_split(demo_bundle, folder_of):
    for split, count in (("train", 3), ("valid", 2), ("test", 1)):
        noise(*(f"data/set/{split}/{x}/{n}.png" for x in "12" for n in range(count)))
    noise("data/__MACOSX/set/._0.png")
    trained = invoke(train, "data", "--from", folder_of("hf-vit"), "-o", "mine.pth")
    assert [x.name for x in read_trained(Path("mine.pth"))[1]] == ["1", "2"]
    assert trained.stdout.splitlines()[-1].split()[2] == "6"
    assert "6 taught" in invoke(main, "teach", demo_bundle, "data", "--state", "s.state").stderr
    evaluated = invoke(main, "eval", demo_bundle, "data")
    assert (evaluated.exit_code, "Reading data/set/test" in evaluated.stderr) == (0, True)


def test_a_test_set_without_labels_is_passed_over_and_a_train_is_a_class():
    noise("data/Train/a/0.png", "data/val/a/0.png", "data/test/0.png")
    assert names(read_clips(Path("data"))) == ["val/a/0.png"]
    noise("roads/train/day/0.png", "roads/bus/0.png")
    assert [x.label for x in read_class_folders(Path("roads"))] == ["bus", "train"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/0.png", "test/0.png"], "data/train has no subfolders"),
        (["train/images/0.png", "train/labels/0.png", "valid/images/0.png"], "for a detector"),
    ],
)
def test_splits_without_classes_are_refused(files, message):
    noise(*(f"data/{x}" for x in files))
    with pytest.raises(InputError, match=message):
        read_class_folders(Path("data"))


def test_what_systems_leave_is_neither_a_class_nor_a_recording():
    left = ["@eaDir/a/x.jpg", "a/@eaDir/0.png/THUMB.jpg", "$RECYCLE.BIN/x.png", "b/#recycle/x.png"]
    noise(*(f"data/{x}" for x in ["a/0.png", "b/0.png", "a/AlbumArtSmall.jpg", *left]))
    for name in ("__MACOSX/a/._0.png", "PaxHeaders.12/0.png", "a/Thumbs.db", "notes/read.txt"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("left over")
    Path("data/New folder").mkdir()
    assert names(read_class_folders(Path("data"))) == ["a/0.png", "b/0.png"]


@pytest.mark.parametrize("is_altered", [False, True])
def test_copies_of_noise_are_not_held_out_as_right(folder_of, is_altered):
    for label in "ab":
        for index in range(15):
            noise(first := f"data/{label}/{index}_png.rf.0.png")
            for copy in range(1, 4):
                if is_altered:
                    Image.open(first).save(first.replace("0.png", f"{copy}.bmp"))
                else:
                    shutil.copy(first, f"data/{label}/{index} ({copy}).png")
    result = invoke(train, "data", "--from", folder_of("hf-vit"), "-o", "mine.pth")
    assert int(result.stdout.split()[-1].rstrip("%")) < 75
    assert ("Left out: 90 of" in result.stderr) != is_altered


def test_a_class_that_only_repeats_another_is_named():
    noise("data/a/0.png", "data/a/1.png", "data/b/0.png")
    shutil.copy("data/b/0.png", "data/a/2.png")
    assert "of 'b' is in another class" in error_line(invoke(train, "data", "-o", "mine.pth"))
