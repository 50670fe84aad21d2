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


@pytest.fixture
def site_file(demo_bundle, tmp_path):
    """Write a site file, below a line that names the demo bundle."""

    def write(text):
        (tmp_path / "site.toml").write_text(f'bundle = "{demo_bundle}"\nthreads = 1\n{text}')
        return tmp_path / "site.toml"

    return write
