"""A site's examples outlast its network, and leave it as class folders."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from clips import error_line, invoke
from pgc_core import load_calibrator
from pgc_runtime.cli.main import main
from pgc_runtime.config.file import read_site
from pgc_runtime.inference.example_media import FOLDER
from servers import wait_for
from shared_data import shared_path
from sites import running, tables

ZONES = """
zones.left = { region = [0, 0, 0.5, 1] }
zones.right = { region = [0.5, 0, 0.5, 1], group = "bays" }
"""
LABELS = {"door/left": "open", "door/right": "taken"}


@pytest.fixture
def site(site_file, film, demo_bundle, tmp_path, monkeypatch):
    """Return what writes the file of a site whose two zones were taught on the page."""
    monkeypatch.chdir(tmp_path)

    def site(bundle=demo_bundle):
        return site_file(tables(door=film("12", is_heard=True)) + ZONES, bundle)

    with running(site()) as run:
        for key, label in LABELS.items():
            run.teach(key, label)
    return site


@pytest.fixture(params=["kept", "in the history alone"])
def any_site(site, request):
    if request.param != "kept":
        forget_media()
    return site


def forget_media():
    """Leave the storage as an earlier version would have."""
    shutil.rmtree(f"site-state/{FOLDER}")
    for path in Path("site-state").glob("*.state"):
        stored = load_calibrator(path)
        examples = tuple(replace(x, media="") for x in stored.catalogue.examples)
        stored.catalogue = replace(stored.catalogue, examples=examples)
        stored.save(path)


def await_events(run, labels):
    wait_for(lambda: labels.items() <= run.open_events().items())


def test_another_network_raises_the_events_that_were_taught(any_site, bundle_of):
    old = Path("site-state/door.left.state").read_bytes()
    for _ in range(2):
        with running(any_site(bundle_of("clip", "fp32", "cpu"))) as run:
            await_events(run, LABELS)
            assert (run.examples(), run.site.notices) == (["open", "taken"], [])
    [aside] = Path("site-state").glob("door.left.state.refused-*")
    assert aside.read_bytes() == old
    assert not [x for x in run.site.unused() if x.examples]


def test_the_first_network_returns_with_what_has_changed_since(site, colours):
    with running(site(colours)) as run:
        [example] = run.answer("door/left").examples
        run.corrections.forget("door/left", example.number, example.source)
        run.teach("door/left", "ajar")
    with running(site()) as run:
        await_events(run, LABELS | {"door/left": "ajar"})
        assert run.examples() == ["ajar", "taken"]


def test_an_example_that_cannot_be_made_anew_is_reported_and_returns(site, colours, caplog):
    forget_media()
    Path("site-state/history.sqlite").unlink()
    with running(site(colours)) as run:
        assert "example 1 ('open'): it has no stored picture or sound" in caplog.text
        run.teach("door/left", "ajar")
        assert "with 1 example, is not in use" in " ".join(map(str, run.site.unused()))
    with running(site()) as run:
        assert run.examples() == ["ajar", "open", "taken"]


def test_a_storage_is_exported_beside_its_site_and_teaches_another(any_site, demo_bundle):
    def teach(*arguments):
        return invoke(main, "teach", demo_bundle, *arguments)

    with running(any_site()):
        said = teach("--state", "site.toml", "--export", "out").stderr
    assert "2 of 2 examples to out: door.left 1, group+bays 1" in said
    assert "door.left, group+bays" in error_line(teach("out", "--state", "x.state"))
    Path("site-state").rename("before")
    for name in ("door.left", "group+bays"):
        teach(f"out/{name}", "--state", f"site-state/{name}.state")
        old, new = (load_calibrator(f"{x}/{name}.state") for x in ("before", "site-state"))
        assert np.vdot(*(x.example_features("video")[0] for x in (old, new))) > 0.99
    with running(any_site()) as run:
        await_events(run, LABELS)


def test_a_reload_makes_them_anew_too(site, bundle_of):
    with running(site()) as run:
        run.site.apply(read_site(site(bundle_of("clip", "fp32", "cpu"))))
        assert run.answer("door/left").labels == ("cat", "dog", "fox", "open")
        await_events(run, LABELS)


def test_deleting_the_old_state_leaves_the_examples_that_were_made_anew(site, colours):
    with running(site(colours)) as run:
        [example] = run.answer("door/left").examples
        run.corrections.forget("door/left", example.number, example.source)
    with running(site(colours)) as run:
        for unused in run.site.unused():
            run.zones.discard(unused.key)
        [kept] = run.answer("door/right").examples
    assert [x.stem for x in Path("site-state", FOLDER).iterdir()] == [kept.media]


def test_a_released_sites_examples_are_exported_from_its_history(tmp_path):
    old = shutil.copytree(shared_path("data/released/755d95b"), tmp_path / "old")
    state, out = old / "site-state/hall.state", tmp_path / "out"
    result = invoke(main, "teach", old / "bundle", "--state", state, "--export", out)
    assert "Exported 2 of 2" in result.stderr
    assert sorted(x.suffix for x in (out / "Päckchen").iterdir()) == [".png", ".wav"]
