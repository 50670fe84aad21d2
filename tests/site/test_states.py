"""Zones with labels of their own, and groups that share their examples."""

import numpy as np
import pytest
from PIL import Image, ImageColor

from clips import error_line, invoke, run_lines, write_clip
from pgc_core import InputError, load_calibrator
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.squeezing import squeezed
from servers import wait_for
from sites import running, tables

STATES = 'among = ["taken", "free"]\n'
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 0.5, 1)


def test_among_limits_a_files_answers_to_its_labels_and_to_taught_ones(colours, tmp_path):
    Image.new("RGB", (32, 32), (255, 90, 0)).save(orange := tmp_path / "orange.png")
    assert run_lines(colours, orange)[0]["label"] == "red"
    for words in (
        [orange, "--among", "Green", "blue"],
        ["--among", "green", "blue", orange],
        ["--among", "green", "--among", "blue", orange],
    ):
        assert run_lines(colours, *words)[0]["label"] in ("green", "blue")
    state = ["--state", tmp_path / "a.state"]
    with Classifier(colours, state=state[1]) as classifier:
        classifier.teach("ripe", Image.open(orange))
        classifier.teach("unripe", Image.new("RGB", (32, 32), "green"))
    [event] = run_lines(colours, orange, "--events", "--among", "ripe", "unripe", *state)
    assert event["label"] == "ripe"
    for labels, message in [(["red", "gren"], "did you mean 'green'"), (["red"], "add another")]:
        assert message in error_line(invoke(main, "run", colours, orange, "--among", *labels))


def test_a_subject_that_is_not_among_the_labels_is_nothing(colours, parade):
    video = parade(("red", 0.05, 2, 6), ("blue", 0.65, 2, 6), seconds=7)
    flags = [colours, video, "--watch", "subjects", "--among", "blue", "green"]
    assert {y["label"] for x in run_lines(*flags) for y in x["subjects"]} == {"blue"}
    assert [x["label"] for x in run_lines(*flags, "--events")] == ["blue"]


def test_a_car_park_of_23_zones_is_taught_once(site_file, colours, tmp_path):
    rng = np.random.default_rng(0)
    is_taken = np.r_[True, False, rng.random(22) < 0.5]
    cars = np.where(is_taken[:, None], (200, 40, 40), (40, 90, 60)) + rng.integers(-9, 9, (24, 3))
    picture = np.uint8(cars).reshape(4, 6, 3).repeat(32, 0).repeat(32, 1)
    video = write_clip(tmp_path / "lot.mkv", [(x / 2, picture) for x in range(120)])
    zones = "".join(
        f"zones.{x}.region = [{x % 6 * 32}, {x // 6 * 32}, 32, 32]\n" for x in range(23)
    )
    text = f'only = "red"\n{tables(lot=video)}whole_picture = false\ngroup = "Spaces"\n{STATES}'
    path = site_file(text + zones, colours)
    wanted = {f"lot/{x}": "taken" if is_taken[x] else "free" for x in range(23)}
    with running(path) as run:
        run.teach("lot/0", "Taken")
        run.tally.await_results("lot")
        assert not run.tally.events  # one state alone is no choice
        assert run.readiness("lot/7")["text"] == "Show it “free”."
        with pytest.raises(InputError, match="only the labels taken, free"):
            run.teach("lot/1", "red")
        run.teach("lot/1", "free")
        wait_for(lambda: run.open_events() == wanted)
        listed = run.views.examples("", "", 99)["items"]
        assert [(x["label"], x["group"]) for x in listed] == [
            (x, "Spaces") for x in ("free", "taken")
        ]
        assert run.readiness("lot/7")["verdict"] == "unchecked"
    assert len(load_calibrator(tmp_path / "site-state/group+spaces.state").examples) == 2

    with running(path) as run:
        wait_for(lambda: run.open_events() == wanted)
        for state in ("taken", "free"):
            for key in [x for x, label in wanted.items() if label == state][1:3]:
                run.teach(key, state)
        assert run.readiness("lot/22")["verdict"] == "enough"
        wrong = run.teach("lot/0", "free")
        assert run.readiness("lot/22")["verdict"] == "weak"
        run.corrections.forget("lot/5", wrong.number, wrong.source)
        assert {len(x.examples) for x in run.pipeline("lot").latest.answers} == {6}
        assert not run.site.unused()


def test_a_zone_brings_its_examples_to_a_group_on_other_cameras(site_file, film):
    def states(region, group=""):
        return DrawnZone(region, "scene", among=("taken", "free"), group=group)

    with running(site_file(tables(a=film("12"), b=film("21")))) as run:
        run.zones.draw("a", "x", states(LEFT), is_new=True)
        run.teach("a/x", "taken")
        run.zones.draw("a/x", "x", states(LEFT, "lot"), is_new=False)
        run.zones.draw("b", "y", states(LEFT, "lot"), is_new=True)
        run.teach("b/y", "free")
        run.zones.draw("b", "z", states(RIGHT, "lot"), is_new=True)
        run.zones.erase("a/x")
        wait_for(lambda: (run.label("b/y"), run.label("b/z")) == ("free", "taken"))
        run.zones.draw("b/z", "z", states(RIGHT), is_new=False)
        assert run.answer("b/z").examples == ()


def test_a_zone_can_be_taught_as_soon_as_it_is_drawn(site_file, film):
    with running(site_file(f"hop = 60\n{tables(lot=film('12'))}")) as run:
        wait_for(lambda: run.label("lot"))
        for name, region in {"taken": LEFT, "free": RIGHT}.items():
            run.zones.draw("lot", name, DrawnZone(region, "scene"), is_new=True)
            [still] = run.corrections.hold_live(f"lot/{name}")
            assert still.caption.crop == pytest.approx(region)
            assert run.corrections.teach(still.caption.id, name, True)[0].label == name


def test_all_of_a_wide_zone_is_watched_by_a_model_that_crops(site_file, tmp_path):
    wide = np.zeros((64, 448, 3), np.uint8)
    marked = wide.copy()
    marked[:, :64] = ImageColor.getrgb("white")
    videos = {
        name: write_clip(tmp_path / f"{name}.mkv", [(x / 5, picture) for x in range(200)])
        for name, picture in {"plain": wide, "marked": marked}.items()
    }
    text = "".join(
        f"{tables(**{x: y})}zones.all.region = [0, 0, 1, 1]\n" for x, y in videos.items()
    )
    with running(site_file(text)) as run:
        run.tally.await_results(*videos)

        def differs(zone):
            plain, marked = (run.answer(x + zone).result.features["video"] for x in videos)
            return not np.allclose(plain, marked, atol=1e-2)

        assert (differs(""), differs("/all")) == (False, True)
        assert run.answer("plain/all").crop == (0, 0, 1, 1)


def test_a_zone_stays_cropped_while_it_has_examples_that_were(site_file, film, digits, demo_bundle):
    path = site_file(f"{tables(door=film('12'))}zones.all.region = [0, 0, 1, 1]")
    with Classifier(demo_bundle, state=path.parent / "site-state/door.all.state") as classifier:
        example = classifier.teach("open", np.hstack([digits[x].image[::2, ::2] for x in "12"]))
    with running(path) as run:
        wait_for(lambda: run.label("door/all") == "open")
        assert run.answer("door/all").crop == pytest.approx((0.25, 0, 0.5, 1))
        run.corrections.forget("door/all", example.number, example.source)
        wait_for(lambda: run.answer("door/all").crop == (0, 0, 1, 1))


@pytest.mark.parametrize("seed", range(20))
def test_a_model_crops_nothing_from_a_squeezed_picture(seed):
    rng = np.random.default_rng(seed)
    size = tuple(map(int, rng.integers(8, 40, 2)))
    resized = tuple(int(x + rng.integers(9)) for x in size)
    pixels = Pixels(size, resized, True, [0] * 3, [1] * 3, round_offset_down=bool(seed % 2))
    picture = rng.integers(256, size=(*rng.integers(1, 99, 2), 3), dtype=np.uint8)
    whole = Image.fromarray(picture).resize(size[::-1], Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(pixels.crop(squeezed(picture, pixels)), whole)


def test_a_zone_follows_its_cameras_choice_of_events_until_it_has_its_own(site_file, film):
    with running(site_file(tables(door=film("1")) + "zones.all.region = [0, 0, 1, 1]")) as run:
        wait_for(lambda: len(run.open_events()) == 2)
        run.corrections.choose_events("door", "1", False)
        assert run.open_events() == {}
        run.corrections.choose_events("door/all", "1", True)
        wait_for(lambda: run.open_events() == {"door/all": "1"})
