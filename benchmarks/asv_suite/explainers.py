"""Time, peak memory and queries of every explainer."""

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

from mapie_scce import explainers


class Counted:
    def __init__(self, model):
        self.model, self.classes_, self.rows = model, model.classes_, 0

    def predict(self, X):
        self.rows += len(X)
        return self.model.predict(X)

    def predict_proba(self, X):
        self.rows += len(X)
        return self.model.predict_proba(X)


def make_rows(n_rows, n_columns, seed):
    X = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)


class _Generate:
    timeout = 300
    number, repeat, warmup_time = 1, 3, 0

    def time_generate(self, *params):
        self.explainer.generate(self.X)

    def peakmem_generate(self, *params):
        self.explainer.generate(self.X)


class Batched(_Generate):
    param_names = ("explainer", "rows", "columns", "model")
    params = (
        ["BoundarySearch", "GrowingSpheres", "ILS"],
        [100, 1000],
        [5, 50],
        ["linear", "lightgbm"],
    )

    def setup(self, name, n_rows, n_columns, model):
        X, y = make_rows(500, n_columns, seed=0)
        model = (
            LogisticRegression()
            if model == "linear"
            else LGBMClassifier(verbose=-1, n_jobs=1)
        )
        self.model = Counted(model.fit(X, y))
        self.explainer = getattr(explainers, name)(random_state=0).fit(self.model, X)
        self.X = make_rows(n_rows, n_columns, seed=1)[0]

    def track_queries_per_row(self, *params):
        self.model.rows = 0
        self.explainer.generate(self.X)
        return self.model.rows / len(self.X)

    track_queries_per_row.unit = "queries"


class RowByRow(Batched):
    params = (["DiCE", "LORE"], [1, 4], *Batched.params[2:])


class OnDevice(_Generate):
    param_names = ("explainer", "rows", "device")
    params = (["BoundarySearch", "ILS"], [1000, 10_000], ["cpu", "cuda"])

    def setup(self, name, n_rows, device):
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise SkipNotImplemented("no CUDA device")
        torch.manual_seed(0)
        layers = torch.nn.Linear(10, 256), torch.nn.ReLU(), torch.nn.Linear(256, 2)
        module = torch.nn.Sequential(*layers).to(device)
        self.X = 5 * make_rows(n_rows, 10, seed=1)[0]
        self.explainer = getattr(explainers, name)(device=device, random_state=0)
        self.explainer.fit(module, 5 * make_rows(500, 10, seed=0)[0])
