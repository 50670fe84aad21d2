"""`pgc teach` on a state that a running site holds."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import chirps, error_line, invoke, write_clip
from pgc_core import load_calibrator
from pgc_runtime.cli.main import main
from servers import Serve, free_port, wait_for
from sites import running, tables

ZONE, OWN = "site-state/door.right.state", "elsewhere/hall.state"


@pytest.fixture
def teach(demo_bundle, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.hstack([digits[x].image[::2, ::2] for x in "12"])).save("frame.png")
    return lambda state, *more: invoke(main, "teach", demo_bundle, *more, "--state", state)


def test_a_running_site_takes_examples_at_once(teach, site_file, film, monkeypatch):
    text = (
        f"preview = {free_port()}\n{tables(door=film('12'))}zones.right.region = [0.5, 0, 0.5, 1]\n"
    )
    text += f'{tables(hall=film("1", is_heard=True))}state = "{OWN}"\n'
    text += f'{tables(yard=film("2"))}watch = "subjects"\n'
    write_clip("bell.wav", sounds=[(0, chirps(16_000, 0.4))])
    Path("broken.png").write_text("broken")
    teach("alone.state", "bell.wav", "--label", "bell")
    teach("alone.state", "frame.png", "--label", "two", "--region", "0.2,0,0.7,1")
    teach("alone.state", "--export", "out")
    teach(ZONE, "frame.png", "--label", "shut", "--region", "0.55,0,0.45,1")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")  # which nothing may use
    with Serve(site_file(text), environment={"PGC_PREVIEW_TOKEN": "a secret/+"}) as site:
        site.says("The preview is at")
        assert "set PGC_PREVIEW_TOKEN" in error_line(teach(ZONE, "frame.png", "--label", "open"))
        monkeypatch.setenv("PGC_PREVIEW_TOKEN", "wrong")
        assert "token" in error_line(teach(ZONE, "frame.png", "--label", "open"))
        monkeypatch.setenv("PGC_PREVIEW_TOKEN", "a secret/+")

        for label in ("ajar", "open"):
            said = teach(ZONE, "frame.png", "--label", label).stderr
            assert "1 taught, 0 removed, 1 in all, through the running site" in said
        wait_for(lambda: any((x.get("zone"), x["label"]) == ("right", "open") for x in site.lines))
        failed = teach(ZONE, "broken.png", "--label", "x", "--remove", 3)
        assert "cannot read broken.png" in error_line(failed)
        assert "1 removed, 0 in all" in teach(ZONE, "--remove-label", "OPEN").stderr

        assert "2 in all" in teach(OWN, "out").stderr
        for number in (1, 2):
            ours, theirs = (load_calibrator(x).example_rows(number) for x in (OWN, "alone.state"))
            assert ours.keys() == theirs.keys()
            for view, rows in ours.items():
                np.testing.assert_allclose(rows, theirs[view], atol=1e-5)

        assert "watches the subjects" in error_line(teach("site-state/yard.state", "out"))
        assert "as subjects" in teach("site-state/yard.state", "frame.png", "--label", "x").stderr
        assert "door.state" in error_line(teach("site-state/dor.state", "out"))


def test_a_run_with_no_api_has_to_be_stopped(teach, site_file, film):
    with running(site_file(tables(door=film("1")))):
        failed = teach("site-state/door.state", "frame.png", "--label", "open")
    assert "in use by another run, which has no API" in error_line(failed)


def test_a_sites_export_has_the_states_that_lie_outside_its_storage(teach, site_file, film):
    path = site_file(f'{tables(hall=film("1"))}state = "{OWN}"\n')
    teach(OWN, "frame.png", "--label", "open")
    assert "1 of 1 examples to first: hall 1" in teach(path, "--export", "first").stderr
    with running(path):
        pass
    assert "1 of 1 examples to second: hall 1" in teach("site-state", "--export", "second").stderr
