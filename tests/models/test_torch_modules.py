import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import mapie_scce as ms

from ..helpers import estimating, first_is_positive, normal

X = normal(300)


def linear(n_outputs):
    layer = torch.nn.Linear(2, n_outputs, bias=False)
    layer.weight.data = torch.tensor([[0.0, 0.0], [1.0, 0.0]])[-n_outputs:]
    return layer


class Squashed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear(1)

    def forward(self, x):
        return torch.sigmoid(self.layer(x)).squeeze()


class WithPredict(Squashed):
    def predict(self, x):
        return (self(x) > 0.5).long()


class WithPredictForArrays(Squashed):
    def predict(self, X):
        return first_is_positive(X)


def exported():
    rows = {0: torch.export.Dim("rows")}
    return torch.export.export(
        linear(2), (torch.ones(3, 2),), dynamic_shapes=[rows]
    ).module()


def in_inference_mode():
    with torch.inference_mode():
        return linear(2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        exported,
        lambda: torch.jit.freeze(torch.jit.script(linear(2).eval())),
        in_inference_mode,
        WithPredict,
        WithPredictForArrays,
        lambda: ms.BlackBox(Squashed(), output="probability"),
        lambda: linear(1),
    ],
)
def test_kinds_of_module(make):
    clf = ms.ConformalSelectiveClassifier(make(), confidence=estimating(fit_queries=300))
    assert_array_equal(clf.fit(X).decide(X)["prediction"], first_is_positive(X))


def test_one_output_is_never_guessed():
    with pytest.raises(ValueError, match="output='probability'"):
        ms.BlackBox(Squashed()).predict(X)
    with pytest.raises(ValueError, match="output='logit'"):
        ms.BlackBox(linear(1), output="probability").predict(X)
    assert ms.BlackBox(linear(1)).predict(np.array([[0.3, 0]])).tolist() == [1]


@pytest.mark.parametrize(
    "module", [linear(1), linear(2), torch.nn.Sequential(linear(2), torch.nn.Softmax(1))]
)
def test_the_plug_in_rule_reads_a_modules_probabilities(module):
    scores = ms.PlugInRule(module).fit(X).score_samples(X)
    assert_allclose(scores, expit(np.abs(X[:, 0])), rtol=1e-5)


def test_a_module_as_a_regressor():
    regressor = ms.SelectiveRegressor(linear(1)).fit(X, X[:, 0] + X[:, 1] ** 2)
    assert_allclose(regressor.predict(X), X[:, 0], rtol=1e-5)


def test_a_forward_pass_is_bounded():
    module, sizes = linear(2), []
    module.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    ms.BlackBox(module).predict(normal(40_000))
    ms.BlackBox(module, batch_size=200).predict(X)
    assert sizes == [32_768, 7_232, 200, 100]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_softmax_is_recognised_at_its_own_precision(dtype):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Softmax(1)).to(dtype)
    X = normal(300)
    own = module(torch.tensor(X, dtype=dtype)).detach().double().numpy().max(axis=1)
    assert np.array_equal(ms.SoftmaxResponse().fit(module, X).score_samples(X), own)


class Embedded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.last, self.seen = (
            torch.nn.Embedding(5, 1),
            torch.nn.Linear(2, 1),
            set(),
        )

    def forward(self, X):
        self.seen |= set(X[:, 0].tolist())
        return (
            self.last(torch.hstack([self.table(X[:, 0].long()) / 100, X[:, 1:]])) / 100
            + 0.5
        )


def test_an_embedding_gets_no_index_out_of_range():
    module, X = Embedded(), np.column_stack([np.arange(20) % 5, normal(20, 1)])
    assert ms.BlackBox(module).predict(X).all()  # far rows show it to be a logit
    assert module.seen == {0, 1, 2, 3, 4}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_frozen_module_gets_its_own_float_type():
    module, X = torch.nn.Linear(2, 3).double().eval(), normal(20)
    frozen = torch.jit.freeze(torch.jit.script(module))
    assert np.array_equal(ms.BlackBox(frozen).predict(X), ms.BlackBox(module).predict(X))
