import numpy as np
import pytest
import torch
from PIL import Image

from clips import demo_moments, error_line, invoke
from pgc_core import create_calibrator
from pgc_core.learned import learned_gaussians
from pgc_models.adapgc import AdaPgc
from pgc_models.dota import Dota
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main


def test_a_bundle_is_described(demo_int8_bundle):
    text = invoke(main, "inspect", demo_int8_bundle).stdout
    for fact in ("cav-mae, int8, for cpu", "64 x 64", "0.97 s", "lowest cosine", "10 labels"):
        assert fact in text


@pytest.mark.parametrize("method", ["pgc", "adapgc", "dota", "gda"])
def test_a_state_is_described_and_drawn_in_red_and_blue(demo_bundle, tmp_path, method):
    state, plot = tmp_path / "site.state", tmp_path / "plot.png"
    Classifier(demo_bundle, method, state=state).close()
    assert "no covariance yet" in error_line(invoke(main, "inspect", state, "--plot", plot))
    with Classifier(demo_bundle, method, state=state) as classifier:
        for moment, _ in demo_moments()[:40]:
            classifier.step(moment.image, moment.audio, 16_000)
    text = invoke(main, "inspect", state, "--bundle", demo_bundle, "--plot", plot).stdout
    assert method in text
    assert method == "pgc" or "the weight of 40 frames" in text
    red, _, blue = np.asarray(Image.open(plot).convert("RGB"), int).T
    assert min((red > blue + 50).mean(), (blue > red + 50).mean()) > 0.01


def test_the_covariances_are_the_references():
    rng = np.random.default_rng(0)
    weight, bias, rows = rng.standard_normal((3, 70)), np.zeros(3), rng.standard_normal((45, 1, 70))
    head = torch.tensor(weight), torch.tensor(bias)
    for method, reference in (("adapgc", AdaPgc(*head, ["fused"])), ("dota", Dota(*head))):
        ours = create_calibrator(method, weight, bias)
        for row in rows:
            ours.step({"fused": row}), reference.step({"fused": torch.tensor(row)})
        expected = (reference if method == "dota" else reference.gaussians["fused"]).covariances
        learned = learned_gaussians(ours)["fused"]
        np.testing.assert_allclose(learned.class_covariance(1), expected[1], atol=1e-10)
        np.testing.assert_allclose(learned.mean_covariance(), expected.mean(dim=0), atol=1e-10)


def test_what_is_neither(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "not a bundle" in error_line(invoke(main, "inspect", tmp_path))
    assert "not a state file" in error_line(invoke(main, "inspect", tmp_path / "notes.txt"))
