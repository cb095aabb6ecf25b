"""Save estimators in the current format: python -m tests.saved.make

Run it once per format version. A file that has been released is never made again.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np

import mapie_scce as ms
from mapie_scce._estimator import FORMAT_VERSION
from mapie_scce.explainers import ILS, DiCE, GrowingSpheres

from ..helpers import approve, grade, loans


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
    from . import make  # so that the file names this module, and not __main__

    def percentile(explainer, metric, **options):
        confidence = ms.CounterfactualDistance(explainer, metric=metric, **options)
        return ms.PercentileSelectiveClassifier(
            approve, confidence=confidence, calibration_size=10, random_state=0
        )

    seeded = {"random_state": 0}
    conformal = ms.ConformalSelectiveClassifier(approve, coverage=0.6, **seeded)
    estimators = [
        ms.ConformalSelectiveClassifier(
            grade,
            coverage=0.5,
            by="owner",
            novelty=make.Oddness(),
            novelty_rate=0.1,
            **seeded,
        ),
        ms.RiskControlledClassifier(approve, max_error=0.5, break_ties=True, **seeded),
        ms.CascadeClassifier(conformal, ms.BlackBox(approve)),
        ms.DynamicSelectionClassifier([approve, grade]),
        percentile(GrowingSpheres(), "l2"),
        percentile(DiCE(), "gower"),
        percentile(ILS(max_epochs=2), "cosine", space="latent"),
    ]
    X, y = loans(80)
    pairs = [(estimator.fit(X, y), outputs(estimator)) for estimator in estimators]
    with path_of(FORMAT_VERSION).open("xb") as file:
        file.write(gzip.compress(pickle.dumps(pairs, protocol=4)))


if __name__ == "__main__":
    main()
