"""The maths of the head: ridge regression, folds and the temperature."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from pgc_export.training import probe
from pgc_export.training.probe import NEVER_HELD_OUT, Targets, best_gain, choose, dealt, ridge


def targets_of(classes, groups=None):
    groups = torch.arange(len(classes)) if groups is None else groups
    wanted = torch.nn.functional.one_hot(classes).float()
    return Targets(wanted, groups, dealt(groups, classes, 5, seed=0))


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_ridge_is_scikit_learns_with_every_class_counting_equally(shape, monkeypatch):
    monkeypatch.setattr(probe, "SPREAD_FLOOR", 0)
    features = (torch.randn(shape) * torch.rand(shape[1]) * 9 + 5).double()
    classes = (torch.arange(shape[0]) % 7).clamp(max=2)
    weights = (1 / torch.bincount(classes)[classes] * len(classes) / 3).numpy()
    scale = np.sqrt(np.cov(features.T, aweights=weights, ddof=0).diagonal() * shape[1])
    targets, scaled = targets_of(classes), features.numpy() / scale
    expected = Ridge(0.3).fit(scaled, targets.wanted, weights).predict(scaled)
    weight, bias = ridge(features, targets)(0.3)
    np.testing.assert_allclose(features @ weight.T + bias, expected, atol=1e-5)


def test_the_temperature_undoes_a_known_one():
    logits = 2 * torch.randn(4000, 4)
    targets = targets_of(torch.multinomial(logits.softmax(dim=1), 1)[:, 0])
    assert best_gain(logits / 7, targets) == pytest.approx(7, rel=0.07)


def test_a_few_recordings_that_are_all_right_do_not_make_it_certain():
    targets = targets_of(torch.arange(8) % 2)
    scores = (best_gain(targets.wanted, targets) * targets.wanted).softmax(dim=1)
    assert 0.85 < scores.max() < 0.95


def test_folds_take_whole_recordings_and_some_of_every_class():
    groups = torch.arange(21).repeat_interleave(torch.randint(1, 9, (21,)))
    classes = groups // 10
    folds = dealt(groups, classes, 5, seed=0)
    assert all(len(folds[groups == group].unique()) == 1 for group in range(21))
    assert [folds[classes == x].unique().tolist() for x in range(3)] == [
        *[[0, 1, 2, 3, 4]] * 2,
        [NEVER_HELD_OUT],
    ]


def test_a_layer_that_only_tells_recordings_apart_is_not_chosen_or_trusted():
    groups = torch.arange(60).repeat_interleave(8)
    targets, noise = targets_of(groups % 2, groups), torch.randn(2, 480, 100)
    layers = {1: torch.randn(60, 100)[groups] + 0.01 * noise[0], 2: noise[1] + groups[:, None] % 2}
    assert choose(layers.get, [1, 2], targets).layer == 2
    assert choose(layers.get, [1], targets).logits.softmax(dim=1).amax(dim=1).mean() < 0.7


def test_a_tie_keeps_the_first_layer_and_a_strong_penalty():
    classes = torch.arange(40) % 2
    layers = {x: classes[:, None] + 0.1 * torch.randn(40, 20) for x in (None, 2, 1)}
    choice = choose(layers.get, list(layers), targets_of(classes))
    assert (choice.layer, choice.penalty) == (None, probe.PENALTIES[0])


def test_a_teachers_rare_label_counts_as_a_common_one_but_a_slip_does_not():
    classes = torch.tensor([0] * 300 + [1] * 20 + [2])
    targets = replace(targets_of(classes), by_teacher=True)
    shares = targets.weights @ targets.wanted
    torch.testing.assert_close(shares / shares[0], torch.tensor([1, 1, 0.1]))
