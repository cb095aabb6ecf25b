"""Save every public object in the current format: python -m tests.saved.make

Run it once per format version. A file that has been released is never made again.
Saved files name `age` and `Oddness`, so they stay here.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np

from mapie_scce._saving._saved import FORMAT_VERSION

from ..helpers import loans


def path_of(version):
    return Path(__file__).with_name(f"format_{version}.pickle.gz")


def age(X):
    return X["age"] / 2


def outputs(estimator, n_rows=20):
    X = loans(n_rows, seed=7)[0]
    methods = [
        m for m in ("predict", "accept", "route", "score_samples") if hasattr(estimator, m)
    ]
    return {name: np.asarray(getattr(estimator, name)(X)).tolist() for name in methods}


class Oddness:
    """A detector that, unlike scikit-learn's, opens under any release of it."""

    def get_params(self, deep=True):
        return {}

    def set_params(self):
        return self

    def fit(self, X):
        return self

    def score_samples(self, X):
        return -np.abs(X).max(axis=1)


def main():
    from . import every_object

    examples = every_object.examples()
    saved = {name: (item, every_object.outputs(item)) for name, item in examples.items()}
    with path_of(f"{FORMAT_VERSION}_every_object").open("xb") as file:
        file.write(gzip.compress(pickle.dumps(saved, protocol=4)))


if __name__ == "__main__":
    main()
