"""A trained microphone, judged by its events over backgrounds."""

from pathlib import Path

import numpy as np
import pytest

from clips import demo_moments, error_line, invoke, run_lines, write_clip
from pgc_export.cli import export, train
from pgc_export.training import backgrounds, mixing, noises
from pgc_export.training.recordings import labelled_recordings
from pgc_export.training.settings import Settings
from pgc_runtime.sensors.sound import Filterbank

RATE = 16_000


@pytest.fixture(autouse=True)
def _few_windows_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in {"MIXES": 900, "ALTERED": 30, "BACKGROUNDS": 200, "QUIET_PLAYS": 8}.items():
        monkeypatch.setattr(mixing, name, count)


def bell(rng, hertz=1200):
    time = np.arange(RATE // 2) / RATE
    phase = 2 * np.pi * hertz * rng.uniform(0.97, 1.03) * time
    return 0.2 * (np.sin(phase) + np.sin(2.4 * phase)) * np.exp(-4 * time)


def record(path, sound):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_clip(path, [], [(0, sound)])


def one_folder(rng):
    """Each recording is mostly a pause."""
    for index in range(6):
        sound = np.pad(bell(rng), (index * RATE // 2, 2 * RATE))
        record(f"data/bell/{index}.wav", sound + rng.normal(0, 1e-4, len(sound)))


def in_a_room(sounds, rng):
    sound = np.concatenate([np.pad(x, (RATE + rng.integers(RATE), RATE)) for x in sounds])
    return sound + rng.normal(0, 0.003, len(sound))


def test_one_folder_makes_an_alarm_that_speech_and_the_sites_own_noises_leave_quiet():
    rng = np.random.default_rng(0)
    one_folder(rng)
    other_bells = [bell(rng, 1700) for _ in range(22)]
    record("site/day.wav", in_a_room(other_bells[:20], rng))
    words = [moment.audio for moment, _ in demo_moments()[:8]]
    sounds = [bell(rng), *words[:4], bell(rng) / 4, *other_bells[20:], bell(rng), *words[4:]]
    record("later.wav", in_a_room(sounds, rng))
    result = invoke(train, "data", "--from", "demo", "--background", "site", "-o", "mine.pth")
    header, row, quiet, _ = (x.split() for x in result.stdout.splitlines())
    assert header[-4:] == ["events", "found", "false", "events"]
    assert (row[0], row[3], row[5], quiet[0], quiet[3]) == ("bell", "10", "0", "nothing", "8")
    assert int(row[4]) >= 7
    assert "--background" not in result.stderr
    invoke(export, "--checkpoint", "mine.pth", "-o", "bundle")
    found = run_lines("bundle", "later.wav", "--events", "--method", "source")
    assert [x["label"] for x in found] == ["bell"] * 3


def test_without_a_background_it_says_what_to_record(monkeypatch):
    for name in ("MIXES", "FEWEST_MIXES", "BACKGROUNDS"):
        monkeypatch.setattr(mixing, name, 20)
    one_folder(np.random.default_rng(0))
    options = ["--from", "demo", "--without", "speech", "--validation", 0, "-o", "mine.pth"]
    assert "again with --background" in invoke(train, "data", *options).stderr
    assert "only background" in error_line(invoke(train, "data", *options, "--background", "data"))
    Path("outer").mkdir()
    Path("data").rename("outer/data")
    assert "give outer/data" in error_line(invoke(train, "outer", *options))


def test_a_sound_falls_anywhere_and_no_pause_takes_its_label():
    rng = np.random.default_rng(0)
    one_folder(rng)
    record("data/Nothing/0.wav", rng.normal(0, 0.01, 30 * RATE))
    recordings, labels = labelled_recordings(Path("data"), None)
    assert labels == ["bell", "nothing"]
    recipe = Filterbank(96, 0, 1)
    mixer = mixing.Mixer(recipe, recordings, True, 1.0, Settings(without=["speech"]))
    windows = list(mixer.windows())
    assert {x.shape for _, x in windows} == {(recipe.samples,)}
    rung = [x for place, x in windows if not place.is_background]
    assert min(x.std() for x in rung) > 1e-3
    places = [backgrounds.loudest(x, RATE)[0] / recipe.samples for x in rung]
    assert np.histogram(places, 4, (0.1, 0.9))[0].min() > len(rung) / 10


@pytest.mark.parametrize("seed", range(12))
def test_a_background_is_finite_at_any_length_and_rate_even_of_silence(seed):
    rng = np.random.default_rng(seed)
    rate = int(rng.choice([8000, 16_000, 48_000]))
    samples, silence = int(rate * noises.log_uniform(rng, 0.1, 2)), np.zeros(300, np.float32)
    background = backgrounds.Background(rate, [rng.normal(0, 0.1, 999)], [silence], ())
    for _ in range(4):
        for sound in (background.alone(samples, rng), background.behind(np.zeros(samples), rng)):
            assert sound.shape == (samples,)
            assert abs(sound).max() <= 1
