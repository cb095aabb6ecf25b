import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch
from mapie_scce.nn import SelectionHead, SelectiveNetClassifier


def noisy_corner(n, seed):
    """The label follows `a`, except where `b` is above 0.8: there it is a coin toss."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return X, np.where(np.where(X["b"] > 0.8, rng.random(n) < 0.5, X["a"] > 0), "yes", "no")


X, y = noisy_corner(1000, 0)
X_new, y_new = noisy_corner(1000, 1)


@pytest.fixture(scope="module")
def network():
    net = SelectiveNetClassifier(coverage=0.75, max_epochs=20, random_state=0)
    return make_pipeline(StandardScaler(), net).fit(X, y)


@parametrize_with_checks(
    [
        SelectiveNetClassifier(loss=loss, max_epochs=10, learning_rate=0.01)
        for loss in ("selectivenet", "self_adaptive")
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", ["selectivenet", "self_adaptive", "defer"])
def test_every_loss_learns_to_leave_out_the_coin_tosses(loss):
    expert = {"expert": np.where(X["b"] > 0.8, y, y[::-1])} if loss == "defer" else {}
    net = SelectiveNetClassifier(
        loss=loss, coverage=0.75, max_epochs=25, random_state=0
    ).fit(X, y, **expert)
    scores = SelectionHead().fit(net, X).score_samples(X_new)
    assert (X_new["b"][scores < np.quantile(scores, 0.15)] > 0.8).mean() > 0.8
    if loss == "defer":
        assert np.mean((scores < 0) == (X_new["b"] > 0.8)) > 0.9


def test_a_seed_repeats_and_neither_the_module_nor_torchs_own_seed_is_touched():
    module = torch.nn.Sequential(
        torch.nn.Linear(2, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
    )
    weights, state = module[0].weight.clone(), torch.get_rng_state()
    first, again, other = (
        SelectiveNetClassifier(module, max_epochs=2, random_state=seed)
        .fit(X[:129], y[:129])
        .predict_proba(X_new)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(module[0].weight, weights)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_rule_meets_the_coverage_that_the_network_does_not_promise(network):
    clf = ms.ConformalSelectiveClassifier(
        FrozenEstimator(network),
        coverage=0.9,
        confidence=SelectionHead(),
        calibration_size=0,
    ).fit(X)
    rates = [
        clf.calibrate(noisy_corner(99, seed)[0])
        .accept(noisy_corner(200, seed + 500)[0])
        .mean()
        for seed in range(2, 152)
    ]
    assert np.mean(rates) == pytest.approx(0.9, abs=0.008)
    assert abs(np.mean(clf.score_samples(X_new) > 0) - 0.75) > 0.05


def test_rejections_get_reasons_and_all_of_it_saves(network):
    clf = ms.ConformalSelectiveClassifier(
        FrozenEstimator(network),
        confidence=SelectionHead(),
        explainer=BoundarySearch(fit_queries=2000),
        random_state=0,
    ).fit(X)
    queue = clf.triage(X_new, capacity=10).queue
    assert all(network.predict(item.counterfactual) != item.prediction for item in queue)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(clf)).decide(X_new), clf.decide(X_new)
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("loss", ["selectivenet", "self_adaptive"])
def test_training_on_cuda_gives_a_network_that_opens_anywhere(loss):
    net = SelectiveNetClassifier(loss=loss, device="cuda", random_state=0).fit(X, y)
    assert net.score(X_new, y_new) > 0.85
    assert {weights.device.type for weights in net._network.parameters()} == {"cpu"}


@pytest.mark.parametrize(
    ("options", "expert", "message"),
    [
        ({"loss": "defer"}, None, "needs fit"),
        ({}, y, "no other loss"),
        ({"loss": "defer"}, [None, *y[1:]], "DeferringClassifier"),
        ({"loss": "defer"}, y[1:], "each of the 1000"),
        ({"loss": "hinge"}, None, "loss"),
        ({"coverage": 90}, None, "coverage"),
        ({"module": torch.nn.Linear}, None, "instance"),
        ({"module": torch.nn.Flatten(0)}, None, "a vector for each row"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_fitted(options, expert, message):
    net = SelectiveNetClassifier(**options)
    with pytest.raises((TypeError, ValueError), match=message):
        net.fit(X, y, expert=expert)
    assert not hasattr(net, "classes_")


def test_another_model_has_no_selection():
    with pytest.raises(TypeError, match="SoftmaxResponse"):
        SelectionHead().fit(LogisticRegression().fit(X, y), X)


class Casting(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.float())


class Interrupted(torch.nn.Linear):
    def forward(self, x):
        if self.training:
            raise KeyboardInterrupt
        return super().forward(x)


def test_ctrl_c_leaves_no_half_trained_network():
    net = SelectiveNetClassifier(Interrupted(2, 4))
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, y)
    assert not hasattr(net, "classes_")


def test_a_module_that_casts_its_input_predicts_each_row_alike_in_any_batch():
    net = SelectiveNetClassifier(Casting(2, 4), max_epochs=2, batch_size=np.int64(64))
    assert np.array_equal(net.fit(X, y).predict_proba(X)[:3], net.predict_proba(X[:3]))


def test_a_default_dtype_of_float64():
    torch.set_default_dtype(torch.float64)
    try:
        assert SelectiveNetClassifier(max_epochs=3).fit(X, y).score(X_new, y_new) > 0.8
    finally:
        torch.set_default_dtype(torch.float32)


def test_skops_holds_the_default_network(network):
    saved = skops.io.dumps(network)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert np.array_equal(loaded.predict_proba(X), network.predict_proba(X))


def test_a_fit_on_the_cpu_leaves_cudas_seed_alone(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    SelectiveNetClassifier(max_epochs=1, random_state=0).fit(X, y)
    assert seeds == []


def test_training_that_diverges_says_so():
    net = SelectiveNetClassifier(max_epochs=3, learning_rate=1e30, random_state=0)
    with pytest.raises(ValueError, match="Training diverged"):
        net.fit(X[:50], y[:50])
