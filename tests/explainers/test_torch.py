import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from mapie_scce import ConformalSelectiveClassifier, CounterfactualDistance, ScoreModel
from mapie_scce.explainers import ILS, BoundarySearch
from mapie_scce.explainers._distances import METRICS
from mapie_scce.metrics import make_selective_scorer

from ..helpers import approve, fit_estimating, grade, loans, normal, pipeline, searching

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="Needs a CUDA device.")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])


@pytest.fixture(scope="module")
def model():
    return pipeline(LogisticRegression()).fit(*loans(500))


def network(n_classes):
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, n_classes)
    return torch.nn.Sequential(*layers).double()


@devices
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("limits", [{}, {"immutable": [0]}])
def test_tensors_give_the_scores_of_numpy(device, n_classes, limits):
    module, X = network(n_classes).to(device), 3 * normal(400, 4)
    scores = [
        searching(device=name, **limits).fit(module, X).score_samples(X[:100])
        for name in (None, device)
    ]
    assert_allclose(*scores, rtol=1e-6)


@devices
def test_made_up_rows_stay_on_the_device(device, monkeypatch):
    module, X = network(2).to(device), 3 * normal(400, 4)
    search = BoundarySearch(device=device, random_state=0).fit(module, X)
    seen, to_host = [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: seen.append(t.ndim) or to_host(t))
    assert len(search.generate(X)) == 4 * len(X)
    assert seen.count(2) == 1  # the result


@devices
def test_ils_finds_a_counterfactual_for_every_row(device, model, X_new):
    ils = ILS(max_epochs=5, device=device, random_state=0).fit(model, loans(500)[0])
    found = ils.generate(X_new)
    assert ils.response_ == "predict_proba"
    assert set(found.source) == set(range(len(X_new)))
    assert np.all(model.predict(found.rows) != model.predict(X_new)[found.source])


@pytest.mark.parametrize("metric", METRICS)
def test_latent_distances_follow_the_probability_and_the_row_alone(metric, model, X_new):
    ils = ILS(max_epochs=2, random_state=0)
    confidence = CounterfactualDistance(ils, metric=metric, space="latent")
    scores = confidence.fit(model, loans(300)[0]).score_samples(X_new)
    assert np.corrcoef(scores, model.predict_proba(X_new).max(axis=1))[0, 1] > 0.3
    assert_array_equal(confidence.score_samples(X_new[5:6]), scores[5:6])


@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_ils_can_be_tuned():
    confidence = CounterfactualDistance(ILS(max_epochs=2), space="latent")
    search = GridSearchCV(
        ConformalSelectiveClassifier(
            pipeline(LogisticRegression()), confidence=confidence, random_state=0
        ),
        {"confidence__explainer__n_components": [2, 4]},
        scoring=make_selective_scorer("aurc"),
        cv=2,
    ).fit(*loans(300))
    assert len(set(search.cv_results_["mean_test_score"])) == 2


def test_ils_needs_real_probabilities_to_read_them(X_new):
    with pytest.raises(ValueError, match="no real probabilities"):
        ILS(response="predict_proba").fit(approve, X_new)


@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
@pytest.mark.parametrize("response", ["predict_proba", "predict"])
def test_ils_reaches_each_of_several_classes(response, X_new):
    X = loans(500)[0]
    model = pipeline(LogisticRegression()).fit(X, grade(X))
    ils = ILS(max_epochs=5, response=response, random_state=0).fit(model, X)
    X = X_new[:60]
    assert len(set(ils.generate(X).source)) == len(X)
    for target in model.classes_:
        found = ils.generate(X, target)
        assert set(model.predict(found.rows)) == {target}
        assert len(set(found.source)) >= 0.9 * np.sum(model.predict(X) != target)


@devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_module_that_scores_and_a_tensor_as_the_table(device, dtype):
    module = torch.nn.Linear(2, 1, bias=False).to(device, dtype)
    module.weight.data.fill_(1)
    torch.manual_seed(0)
    X = torch.randn(200, 2).to(device, dtype).requires_grad_()
    clf = fit_estimating(ScoreModel(module, [0]), X)
    assert clf.predict(X).tolist() == (module(X)[:, 0] >= 0).tolist()
