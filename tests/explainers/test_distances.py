import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import distance

from mapie_scce._imitation._batch import Batch
from mapie_scce._imitation._reference import Reference, read_training_set
from mapie_scce.explainers._distances import FORMULAS, GowerDistance

from ..helpers import normal

SCIPY = {
    "l1": distance.cityblock,
    "l2": distance.euclidean,
    "sqeuclidean": distance.sqeuclidean,
    "chebyshev": distance.chebyshev,
    "cosine": distance.cosine,
    "mae": lambda a, b: distance.cityblock(a, b) / len(a),
    "minkowski": lambda a, b: distance.minkowski(a, b, 3),
    "wasserstein": stats.wasserstein_distance,
}


@pytest.mark.parametrize("name", SCIPY)
def test_formulas_agree_with_scipy(name):
    a, b = normal(10, 5), normal(10, 5, seed=1)
    np.testing.assert_allclose(FORMULAS[name](a, b), list(map(SCIPY[name], a, b)))


def test_bray_curtis_is_the_papers_on_negative_values():
    assert FORMULAS["braycurtis"](np.array([[1.0, -1]]), np.array([[1.0, 3]])) == 4 / 6


def test_gower():
    X = pd.DataFrame({"n": [0.0, 10.0], "c": ["a", "b"]})
    reference = Reference(lambda X: X["n"] > 5, read_training_set(X), 0)
    points = np.array([[5, 0], [0, 1], [np.nan, 1]])[:, reference.schema.places]
    gower = GowerDistance(reference, np.ones(2))
    assert gower(Batch(reference, X), points, np.zeros(3, int)).tolist() == [0.25, 0.5, 1]
