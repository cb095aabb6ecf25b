"""Time, peak memory and queries of each step of a nightly job."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

import mapie_scce as ms

from .explainers import Counted, make_rows


class _Steps:
    timeout = 300
    number, repeat, warmup_time = 1, 3, 0

    def time_fit(self, *params):
        self.clf.fit(*self.known)

    def time_decide(self, *params):
        self.clf.decide(self.X)

    def peakmem_decide(self, *params):
        self.clf.decide(self.X)


def make_model():
    return LGBMClassifier(verbose=-1, n_jobs=1).fit(*make_rows(500, 10, seed=0))


class Nightly(_Steps):
    param_names = ("confidence", "rows")
    params = (
        ["CounterfactualDistance", "EstimatedDistance", "OutcomeConfidence", "ScoreMargin"],
        [1_000, 50_000],
    )

    def setup(self, name, n_rows):
        self.model = model = Counted(make_model())
        if name == "ScoreMargin":
            model = ms.ScoreModel(lambda X: self.model.predict_proba(X)[:, 1], [0.5])
        self.known, self.X = make_rows(2000, 10, seed=1), make_rows(n_rows, 10, seed=2)[0]
        self.clf = ms.ConformalSelectiveClassifier(
            model, coverage=0.85, confidence=getattr(ms, name)(), random_state=0
        ).fit(*self.known)

    def time_triage(self, *params):
        self.clf.triage(self.X)

    def peakmem_triage(self, *params):
        self.clf.triage(self.X)

    def track_triage_queries_per_row(self, *params):
        self.model.rows = 0
        self.clf.triage(self.X)
        return self.model.rows / len(self.X)

    track_triage_queries_per_row.unit = "queries"


class Agreement(_Steps):
    def setup(self):
        forest = RandomForestClassifier(random_state=0).fit(*make_rows(500, 10, seed=0))
        self.known, self.X = make_rows(2000, 10, seed=1), make_rows(50_000, 10, seed=2)[0]
        self.clf = ms.ConformalSelectiveClassifier(
            FrozenEstimator(forest), confidence=ms.EnsembleAgreement(), random_state=0
        ).fit(*self.known)


class LabelSets(_Steps):
    def setup(self):
        self.known, self.X = make_rows(2000, 10, seed=1), make_rows(50_000, 10, seed=2)[0]
        self.clf = ms.SetSizeClassifier(
            make_model().predict, confidence=ms.EstimatedDistance(), random_state=0
        ).fit(*self.known)


class Monitoring:
    param_names = ("rows",)
    params = ([2_000, 200_000],)

    def setup(self, n_rows):
        self.clf = ms.ConformalSelectiveClassifier(
            make_model().predict, confidence=ms.EstimatedDistance(), random_state=0
        ).fit(*make_rows(2000, 10, seed=1))
        self.X, y = make_rows(n_rows, 10, seed=2)
        self.decisions = self.clf.decide(self.X).assign(batch="tonight")
        self.y = np.where(self.decisions["prediction"] == 1, y, np.nan)

    def time_update(self, n_rows):
        ms.Monitor(self.clf).update(self.X, self.decisions)

    def time_record_outcomes(self, n_rows):
        ms.Monitor(self.clf).record_outcomes(self.decisions, self.y)
