import numpy as np
import onnx.parser
import pytest
from PIL import ImageColor

from browsers import browser, page  # noqa: F401
from clips import invoke, write_clip
from digits import clearest
from pgc_export.cli import export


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
def colours(tmp_path_factory):
    """Return a bundle that scores red, green and blue by how much of each it sees."""
    folder = tmp_path_factory.mktemp("colours")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        colours (float[N, 3, 32, 32] x) => (float[N, 3] y)
        <float[3, 3, 1, 1] excess = {1, -0.5, -0.5, -0.5, 1, -0.5, -0.5, -0.5, 1},
         float[3, 3] head = {30, 0, 0, 0, 30, 0, 0, 0, 30}> {
            a = Conv(x, excess) b = Relu(a) c = GlobalAveragePool(b) d = Flatten(c)
            y = MatMul(d, head)
        }""")
    onnx.save(model, folder / "model.onnx")
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    (folder / "pixels.json").write_text('{"mean": [0, 0, 0], "std": [1, 1, 1]}')
    files = ["--labels", folder / "labels.txt", "--preprocess", folder / "pixels.json"]
    done = invoke(export, "--checkpoint", folder / "model.onnx", *files, "-o", folder / "bundle")
    assert done.exit_code == 0, done.stderr
    return folder / "bundle"


@pytest.fixture(scope="session")
def parade(tmp_path_factory):
    """Return a film in which each of some (colour, left, start, end) comes down and stands."""
    folder = tmp_path_factory.mktemp("parades")

    def make(*visits, seconds):
        rng, pictures = np.random.default_rng(0), []
        for time in np.arange(0, seconds, 0.1):
            picture = rng.integers(90, 94, (120, 240, 1), np.uint8).repeat(3, axis=2)
            for colour, left, start, end in visits:
                if start <= time < end:
                    top, column = round(min(10 + 60 * (time - start), 60)), round(240 * left)
                    picture[top : top + 50, column : column + 40] = ImageColor.getrgb(colour)
            pictures.append((time, picture))
        return write_clip(folder / f"{len(list(folder.iterdir()))}.mkv", pictures, frame_rate=10)

    return make


@pytest.fixture
def site_file(demo_bundle, tmp_path):
    """Write a site file, below a line that names the bundle."""

    def write(text, bundle=demo_bundle):
        (tmp_path / "site.toml").write_text(f'bundle = "{bundle}"\nthreads = 1\n{text}')
        return tmp_path / "site.toml"

    return write
