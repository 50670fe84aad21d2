import numpy as np
import pytest

from clips import write_clip
from digits import clearest


@pytest.fixture(scope="session")
def digits(demo_bundle):
    return clearest(demo_bundle)


@pytest.fixture(scope="session")
def film(digits, tmp_path_factory):
    """Return 90 seconds of some digits side by side, with or without a steady hum."""
    folder = tmp_path_factory.mktemp("films")

    def make(shown, is_heard=False):
        path = folder / f"{shown}{'-heard' * is_heard}.mkv"
        if not path.exists():
            picture = np.hstack([digits[digit].image[::2, ::2] for digit in shown])
            pictures = [(index / 5, picture ^ index % 2) for index in range(450)]
            hum = np.random.default_rng(0).normal(0, 0.01, 160)
            sounds = [(0, np.tile(hum, 9000))] * is_heard
            write_clip(path, pictures, sounds)
        return path

    return make


@pytest.fixture(scope="session")
def parade(digits, tmp_path_factory):
    """Return a film in which each of some (digit, left, start, end) comes down and stands still."""
    folder = tmp_path_factory.mktemp("parades")

    def make(*visits, seconds):
        rng, pictures = np.random.default_rng(0), []
        for time in np.arange(0, seconds, 0.1):
            picture = rng.integers(0, 4, (240, 480, 1), np.uint8).repeat(3, axis=2)
            for digit, left, start, end in visits:
                if start <= time < end:
                    top, column = round(min(20 + 60 * (time - start), 100)), round(480 * left)
                    picture[top : top + 128, column : column + 128] |= digits[digit].image
            pictures.append((time, picture))
        return write_clip(folder / f"{len(list(folder.iterdir()))}.mkv", pictures, frame_rate=10)

    return make


@pytest.fixture
def site_file(demo_bundle, tmp_path):
    """Write a site file, below a line that names the demo bundle."""

    def write(text):
        (tmp_path / "site.toml").write_text(f'bundle = "{demo_bundle}"\nthreads = 1\n{text}')
        return tmp_path / "site.toml"

    return write
