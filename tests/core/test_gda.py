import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.covariance import EmpiricalCovariance, ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from pgc_core import InputError, create_calibrator
from pgc_core.arrays import log_softmax, softmax
from pgc_core.gda import COVARIANCES


def random_case(seed):
    """Return a head and rows whose classes differ in mean, covariance and frequency."""
    rng = np.random.default_rng(seed)
    classes, width = 2 + seed % 4, rng.integers(3, 9)
    weight = rng.standard_normal((classes, width))
    weight /= np.linalg.norm(weight, axis=1, keepdims=True)
    shapes = rng.standard_normal((classes, width, width)) / 2
    labels = rng.choice(classes, 600, p=rng.dirichlet(np.full(classes, 8)))
    noise = (shapes[labels] @ rng.standard_normal((600, width, 1)))[..., 0]
    return weight, 3 * weight[labels] + noise


def learned(weight, rows, **options):
    calibrator = create_calibrator("gda", weight, **options)
    for batch in np.split(rows, [1, 2, 3, 50, 51, 400]):
        calibrator.step({"fused": batch})
    return calibrator


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
@pytest.mark.parametrize("seed", range(4))
def test_scores_match_batch_estimates_from_soft_labels(covariance, shrinkage, seed):
    weight, rows = random_case(seed)
    labels, eye = softmax(rows @ weight.T).T, np.eye(rows.shape[1])
    shares = labels.mean(axis=1)
    means = [np.average(rows, axis=0, weights=label) for label in labels]
    own = [np.cov(rows.T, aweights=label, bias=True) for label in labels]
    pooled = np.average(own, axis=0, weights=shares)
    matrices = {"identity": [eye] * len(own), "shared": [pooled] * len(own), "class": own}
    shrunk = [
        (1 - shrinkage) * x + shrinkage * x.diagonal().mean() * eye for x in matrices[covariance]
    ]
    densities = [multivariate_normal(*x).logpdf(rows) for x in zip(means, shrunk, strict=True)]
    expected = np.log(shares) + np.transpose(densities)

    calibrator = learned(weight, rows, covariance=covariance, shrinkage=shrinkage, gamma=0.5)
    assert_allclose(calibrator.gaussian_scores(rows), expected, rtol=1e-7)
    output = calibrator.predict({"fused": rows})
    assert_allclose(output, rows @ weight.T + 0.5 * expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("covariance", ["shared", "class"])
@pytest.mark.parametrize("shrinkage", [0, 0.2])
@pytest.mark.parametrize("seed", range(4))
def test_posteriors_match_scikit_learn_given_hard_labels(covariance, shrinkage, seed):
    if covariance == "class":
        pytest.importorskip("sklearn", "1.8")  # whose QDA first takes a covariance estimator
    weight, rows = random_case(seed)
    estimator = ShrunkCovariance(shrinkage=shrinkage) if shrinkage else EmpiricalCovariance()
    kind = LinearDiscriminantAnalysis if covariance == "shared" else QuadraticDiscriminantAnalysis
    solver = "lsqr" if covariance == "shared" else "eigen"
    reference = kind(solver=solver, covariance_estimator=estimator)
    reference.fit(rows, (rows @ weight.T).argmax(axis=1))
    calibrator = learned(1e9 * weight, rows, covariance=covariance, shrinkage=shrinkage)
    posteriors = np.exp(log_softmax(calibrator.gaussian_scores(rows)))
    assert_allclose(posteriors, reference.predict_proba(rows), atol=1e-6)


def test_a_step_updates_and_then_scores():
    weight, rows = random_case(0)
    calibrator = create_calibrator("gda", weight)
    assert_allclose(calibrator.predict({"fused": rows}), rows @ weight.T)
    assert_allclose(calibrator.step({"fused": rows}), calibrator.predict({"fused": rows}))


@pytest.mark.parametrize(
    ("options", "message"), [({"covariance": "full"}, "choose from"), ({"shrinkage": 2}, "0 to 1")]
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        create_calibrator("gda", np.eye(3), **options)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("repeats", [1, 40])
def test_float32_agrees_with_float64_from_the_first_frame(covariance, repeats):
    """A sure head gives each early frame a class of its own, and so no spread within classes."""
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((6, 48)).astype(np.float32)
    rows = (2 + weight[np.arange(40) % 6] + rng.normal(0, 0.5, (40, 48))).astype(np.float32)
    outputs = []
    for dtype in (np.float32, np.float64):
        calibrator = create_calibrator("gda", weight.astype(dtype), covariance=covariance)
        frames = [{"fused": row[None]} for row in [*rows[[0] * repeats], *rows[1:]]]
        outputs.append([(calibrator.predict(x), calibrator.step(x)) for x in frames])
    assert_allclose(*outputs, rtol=1e-4, atol=1e-3)
    assert np.abs(outputs).max() < 10_000
