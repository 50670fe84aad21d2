"""What is asked of a decoder, and what is spared."""

import pytest

from clips import invoke, write_clip
from pgc_runtime import Classifier, Live
from pgc_runtime.cli.main import main
from pgc_runtime.media import frames


@pytest.mark.parametrize(
    ("decoder", "cause"),
    [
        ("quick", "has no decoder quick; choose from cpu"),
        ("opencl", "has no decoder opencl"),  # a kind of device, which decodes nothing
        ("cuda:99", "cpu"),  # which is missing or cannot be opened, as FFmpeg was built
        ("cuda:first", "cpu"),
    ],
)
def test_a_decoder_that_cannot_be_had_is_refused(demo_bundle, video, decoder, cause):
    done = invoke(main, "run", demo_bundle, "--camera", video, "--decoder", decoder)
    assert (done.exit_code, done.stdout) == (1, "")
    assert decoder in done.stderr
    assert cause in done.stderr


def test_only_the_pictures_that_are_classified_are_converted(
    demo_bundle, scene, tmp_path, monkeypatch
):
    converted, convert = [], frames._rgb
    film = write_clip(tmp_path / "a.mkv", [(x / 25, scene[0] ^ x % 2) for x in range(40)])
    monkeypatch.setattr(frames, "_rgb", lambda *x: converted.append(1) or convert(*x))
    with Classifier(demo_bundle, threads=1) as classifier:
        results = list(Live(classifier, film, hop=0.5))
    assert 0 < len(converted) == len(results) < 10
