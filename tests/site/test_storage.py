"""What was taught or drawn is in use, or else reported and can be taken up again."""

import json
import shutil

import pytest

from clips import error_line, invoke
from pgc_core import InputError, load_calibrator
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.config.flags import site_of
from pgc_runtime.config.storage import Storage
from servers import wait_for
from sites import running, tables

LEFT, RIGHT = DrawnZone((0, 0, 0.5, 1)), DrawnZone((0.5, 0, 0.5, 1))


@pytest.fixture
def taught(site_file, film):
    """Return the file of a site whose camera has an example, a choice and a taught zone."""
    with running(path := site_file(tables(door=film("12")))) as run:
        run.zones.draw("door", "step", LEFT, is_new=True)
        run.teach("door", "parcel")
        run.teach("door/step", "open")
        run.corrections.choose_events("door", "7", False)
    return path


def has_it_all(run, camera):
    [whole, step] = run.pipeline(camera).latest.answers
    assert (step.zone.name, "7" in whole.watched) == ("step", False)
    assert (run.examples(camera), run.examples(step.zone.key)) == (["parcel"], ["open"])
    return not run.site.unused()


def test_a_folder_has_one_owner_and_keeps_its_id(taught, demo_bundle, tmp_path):
    with running(taught) as run:
        assert "in use by another run" in error_line(invoke(main, "serve", taught))
        with pytest.raises(InputError, match="in use by another run"):
            Classifier(demo_bundle, state=tmp_path / "site-state/door.state")
    with Classifier(demo_bundle, state=tmp_path / "site-state/door.state"):
        assert "in use by another run" in error_line(invoke(main, "serve", taught))
    moved = Storage((tmp_path / "site-state").rename(tmp_path / "moved"), "site")
    assert moved.id == run.site.storage.id != Storage(tmp_path / "site-state", "site").id
    assert all("format_version" in json.loads(x.read_text()) for x in tmp_path.rglob("*.json"))


def test_a_renamed_camera_keeps_all_and_a_new_one_of_its_name_gets_nothing(taught, site_file, film):
    with running(site_file(tables(door=film("1"), porch=film("12")))) as run:
        assert has_it_all(run, "door")
        assert run.pipeline("door").origin.camera == "porch"
        assert (run.pipeline("door-2").origin.camera, run.examples("door-2")) == ("door", [])
    with running(site_file(tables(door=film("1"), porch=film("21")))) as run:  # a new address
        assert has_it_all(run, "door")


def test_a_camera_is_known_by_the_state_that_it_names(taught, site_file, film):
    with running(site_file(tables(gate=film("21")) + 'state = "site-state/door.state"')) as run:
        assert has_it_all(run, "door")


def test_a_camera_that_is_not_recognised_is_reported_and_given_to_another(
    taught, site_file, film, caplog
):
    path = site_file('only = ["parcel", "open"]\n' + tables(porch=film("21")))
    with running(path) as run:
        words = "The camera “door”, with 1 example and 1 drawn zone, is not in use"
        [unused] = run.views.now({})["unused"]
        assert words in unused["text"]
        assert words in caplog.text
        run.zones.take_up(unused["key"], "porch")
        assert has_it_all(run, "porch")
        assert run.site.notices == []
    with running(path) as run:
        assert has_it_all(run, "porch")


def test_a_removed_zone_can_return_and_another_of_its_name_starts_afresh(taught, tmp_path):
    with running(taught) as run:
        run.zones.erase("door/step")
        run.zones.draw("door", "Step", LEFT, is_new=True)
        assert run.examples() == ["parcel"]
    with running(taught) as run:
        run.zones.take_up("door/step", "door")
        assert (run.answer("door/step").zone.name, run.examples("door/step")) == (
            "step 2",
            ["open"],
        )
        run.zones.draw("door/step", "gate", LEFT, is_new=False)
        wait_for(lambda: run.open_events().get("door/step") == "open")
        assert run.answer("door/step").zone.name == "gate"
        run.zones.erase("door/step")
        run.zones.discard("door/step")
        assert not run.site.unused()
    assert not (tmp_path / "site-state/door.step.state").exists()


def test_a_zone_that_moves_leaves_its_examples_and_finds_them_on_its_return(taught):
    with running(taught) as run:
        run.zones.draw("door/step", "step", DrawnZone((0.05, 0, 0.5, 1)), is_new=False)
        assert has_it_all(run, "door")
        earlier = run.still("door/step")
        run.zones.draw("door/step", "step", RIGHT, is_new=False)
        assert run.examples("door/step") == []
        wait_for(lambda: run.label("door/step") == "2")
        with pytest.raises(InputError, match="another place"):
            run.corrections.teach(earlier, "open", True)
    with running(taught) as run:
        assert "“step” had learned, with 1 example" in str(*run.site.unused())
        run.zones.draw("door/step", "step", LEFT, is_new=False)
        assert has_it_all(run, "door")


def test_the_site_files_regions_move_and_its_zones_are_renamed(site_file, film):
    def site(name, region):
        return site_file(f"{tables(door=film('12'))}{region}\nzones.{name}.region = [0, 0, 64, 64]")

    with running(site("a", "")) as run:
        run.teach("door", "parcel")
        run.teach("door/a", "open")
    with running(site("b", "region = [0.6, 0, 0.4, 1]")) as run:
        assert (run.examples("door"), run.examples("door/a")) == ([], ["open"])
        [unused] = run.site.unused()
        run.zones.take_up(unused.key, "door")
        assert (run.examples("door"), run.site.unused()) == (["parcel"], [])


def test_a_taught_state_serves_every_camera_of_a_run(demo_bundle, film, digits, tmp_path):
    def run_of(*shown):
        flags = {"state": tmp_path / "site.state", "threads": 1}
        return running(site_of(demo_bundle, [str(film(x)) for x in shown], [], flags))

    with run_of("1") as run:
        run.teach("camera", "parcel")
        run.zones.draw("camera", "step", LEFT, is_new=True)
    with Classifier(demo_bundle, state=tmp_path / "site.state") as classifier:
        classifier.teach("letter", digits["2"].image[::2, ::2])
    with run_of("2", "1") as run:
        wait_for(lambda: (run.label("camera"), run.label("2")) == ("parcel", "letter"))
        assert list(run.views.answers("")) == ["2", "camera", "camera/step"]
        assert (run.examples(), run.site.unused()) == (["letter", "parcel"], [])
    for shown, keys in (("2", ["2"]), ("1", ["camera", "camera/step"])):
        with run_of(shown) as run:
            assert list(run.views.answers("")) == keys
    shutil.copy(tmp_path / "site.state", backup := tmp_path / "site.backup.state")
    with run_of("1") as run:
        run.zones.take_up(str(backup), "camera/step")
        assert run.examples("camera/step") == ["letter", "parcel"]
    assert len(load_calibrator(f"{backup}.taken-up").examples) == 2


@pytest.mark.parametrize("fault", ["damaged", "foreign"])
def test_a_refused_state_stops_nothing_and_is_shown(taught, site_file, film, colours, fault):
    text = tables(door=film("12")) + 'only = ["parcel"]\n'
    if fault == "damaged":
        (taught.parent / "site-state/door.state").write_text("damaged")
    path = site_file(text + f'bundle = "{colours}"' * (fault == "foreign"))

    def is_said(words):
        return words in json.dumps(run.views.now({}))

    for _ in range(2):  # the second time, the file has been moved aside
        with running(path) as run:
            run.tally.await_results("door")
            wait_for(lambda: is_said("door.state.refused-"))
            assert is_said("there is no label 'parcel'") == (fault == "damaged")


def test_a_save_that_fails_is_shown_until_one_works(site_file, film, tmp_path):
    with running(site_file(f"save_every = 0.05\n{tables(door=film('1'))}")) as run:
        wait_for((state := tmp_path / "site-state/door.state").exists)
        [saver] = run.site.files.savers.values()
        with saver.writing:
            state.unlink()
            state.mkdir()
        wait_for(lambda: "door: The state was not saved" in "".join(run.views.now({})["notices"]))
        state.rmdir()
        wait_for(lambda: not run.views.now({})["notices"])


def test_a_state_that_no_camera_has_is_reported(taught, tmp_path):
    shutil.copy(tmp_path / "site-state/door.state", tmp_path / "site-state/old.state")
    with running(taught) as run:
        [unused] = run.site.unused()
        assert str(unused).startswith("The state old.state, with 1 example, is not in use")
        run.zones.take_up(unused.key, "door/step")
        assert (run.examples("door/step"), run.site.unused()) == (["open", "parcel"], [])


def test_undo_brings_back_what_a_correction_replaced_and_what_was_removed(taught, tmp_path):
    def stored():
        return sorted(x.label for x in load_calibrator(tmp_path / "site-state/door.state").examples)

    with running(taught) as run:
        still, corrections = run.still("door"), run.corrections
        corrections.teach(still, "box", True)
        changed, _ = corrections.teach(still, "crate", True)
        corrections.forget("door", changed.number, changed.source, restores_earlier=True)
        assert stored() == ["box", "parcel"]
        [box] = (x for x in run.answer("door").examples if x.label == "box")
        for change, wanted in ((corrections.forget, []), (corrections.restore, ["box"])):
            change("door", box.number, box.source)
            with pytest.raises(InputError, match="already"):
                change("door", box.number, box.source)
            assert stored() == [*wanted, "parcel"]
        assert all(x["caption"] for x in run.views.examples("", "", 9)["items"])

        before = (tmp_path / "site-state/choices.json").read_bytes()
        with pytest.raises(InputError, match="1 to 1,000"):
            corrections.teach(still, "a" * 1001, False)
        assert (tmp_path / "site-state/choices.json").read_bytes() == before
