import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from mapie_scce import BlackBox, ConformalSelectiveClassifier, PlugInRule

from ..helpers import first_is_positive, normal


class Client:
    def __init__(self):
        self.lock = threading.Lock()  # cannot be copied

    def predict(self, X):
        return first_is_positive(X)


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: c.predict, BlackBox])
def test_trained_models_are_kept_by_reference(wrap):
    original = ConformalSelectiveClassifier(wrap(Client()), random_state=0)
    copy = clone(original).fit(normal(200))
    assert getattr(copy.estimator, "model", copy.estimator) is getattr(
        original.estimator, "model", original.estimator
    )
    assert copy.classes_.tolist() == [0, 1]


def test_one_hot_values_are_not_passed_on_as_probabilities():
    X, box = normal(200), BlackBox(first_is_positive, classes=[1, 0])
    assert_array_equal(box.predict_proba(X).argmax(axis=1), first_is_positive(X))
    for model in (box, FrozenEstimator(box)):
        assert not hasattr(ConformalSelectiveClassifier(model).fit(X), "predict_proba")
        with pytest.raises(ValueError, match="ConformalSelectiveClassifier"):
            PlugInRule(model).fit(X)


def test_a_label_outside_classes_favours_no_class():
    shares = BlackBox(first_is_positive, classes=[0, 2]).predict_proba(
        np.array([[-1], [1]])
    )
    assert shares[0, 0] > shares[0, 1]
    assert shares[1].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("n_outputs", "last"), [(2, "Identity"), (1, "Identity"), (1, "Sigmoid")]
)
def test_torch_modules_run_in_evaluation_mode_and_stay_as_they_were(n_outputs, last):
    layer = torch.nn.Linear(2, n_outputs, bias=False)
    layer.weight.data = torch.tensor([[0.0, 0.0], [1.0, 0.0]])[-n_outputs:]
    module = torch.nn.Sequential(torch.nn.Dropout(0.9), layer, getattr(torch.nn, last)())
    X = normal(50)
    labels = BlackBox(module, classes=["z", "a"]).predict(X)
    assert_array_equal(labels, np.where(X[:, 0] > 0, "a", "z"))
    assert all(part.training for part in module.modules())
