"""Text: gain share beside cheap rivals, and the cost of reasons. It needs `--data`."""

import functools
import itertools
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import mapie_scce as ms

from . import real_tables
from .measuring import Metered, make_parser, show
from .quality import gain

TARGETS = {"banking77": "category", "clinc": "domain"}
ENCODER, ZERO_SHOT = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
VENDORS = ("TF-IDF", "embeddings", "zero-shot")
RESULTS = Path(__file__).with_name("results")


class Embedder:
    """A transformer that embeds each text once, over all runs."""

    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        self.model, self.path = (
            SentenceTransformer(name),
            RESULTS / f"{Path(name).name}.pickle",
        )
        self.known = pickle.loads(self.path.read_bytes()) if self.path.exists() else {}

    def encode(self, texts) -> np.ndarray:
        if new := list(set(texts) - self.known.keys()):
            self.known.update(zip(new, self.model.encode(new, batch_size=64), strict=True))
        return np.array([self.known[text] for text in texts])

    def save(self) -> None:
        RESULTS.mkdir(exist_ok=True)
        self.path.write_bytes(pickle.dumps(self.known))


embedder = functools.cache(Embedder)


class ZeroShot:
    """Picks the class whose name is most like the text. It has seen no label."""

    def __init__(self, classes) -> None:
        self.classes_ = np.unique(classes)
        self.names = embedder(ZERO_SHOT).encode(
            [c.replace("_", " ") for c in self.classes_]
        )

    def predict_proba(self, texts) -> np.ndarray:
        return softmax(100 * embedder(ZERO_SHOT).encode(texts) @ self.names.T, axis=1)

    def predict(self, texts) -> np.ndarray:
        return self.classes_[self.predict_proba(texts).argmax(axis=1)]


def fit_vendor(name: str, texts, y):
    if name == "zero-shot":
        return ZeroShot(y)
    reader = (
        TfidfVectorizer()
        if name == "TF-IDF"
        else FunctionTransformer(embedder(ENCODER).encode)
    )
    return make_pipeline(reader, LogisticRegression(C=20, max_iter=300)).fit(texts, y)


def rivals(texts, labels, X, predictions) -> dict:
    """Five-line models of these labels, each scored by its support for the prediction."""
    both = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True),
    )
    svm = make_pipeline(both, LinearSVC(class_weight="balanced")).fit(texts, labels)
    logistic = fit_vendor("TF-IDF", texts, labels)
    is_said, scores = predictions[:, None] == svm.classes_, svm.decision_function(X)
    margin = np.where(is_said, scores, -9).max(axis=1) - np.where(is_said, -9, scores).max(
        axis=1
    )
    return {"SVM": margin, "logistic": (logistic.predict_proba(X) * is_said).sum(axis=1)}


def load(folder: Path, name: str, seed: int) -> list[tuple]:
    table = pd.read_csv(folder / f"{name}.csv").sample(frac=1, random_state=0)[:10_000]
    return real_tables.thirds(table["text"], table[TARGETS[name]].to_numpy(str), seed)


def cell(folder: Path, data: str, name: str, seed: int) -> tuple[dict, list[dict]]:
    vendors, (X_fit, y_fit), (X, y) = load(folder, data, seed)
    model = fit_vendor(name, *vendors)
    predictions, vendor, encoder = model.predict(X), Metered(model), embedder(ENCODER)
    scores = {"softmax": model.predict_proba(X).max(axis=1)}
    for kind, labels in [("surrogate", model.predict(X_fit)), ("own model", y_fit)]:
        scores |= {
            f"{kind}, {k}": s for k, s in rivals(X_fit, labels, X, predictions).items()
        }
    own = fit_vendor("embeddings", X_fit, y_fit)
    scores["own model, embeddings"] = (
        own.predict_proba(X) * (predictions[:, None] == own.classes_)
    ).sum(axis=1)
    reasons = []
    for method, confidence in {
        "TextDistance": ms.TextDistance(),
        "with an encoder": ms.TextDistance(encoder=encoder),
        "with outcomes too": ms.OutcomeConfidence(ms.TextDistance(encoder=encoder)),
    }.items():
        clf = ms.ConformalSelectiveClassifier(
            vendor, confidence=confidence, calibration_size=0
        )
        scores[method] = clf.fit(X_fit, y_fit).score_samples(X)
        clf.calibrate(X[:400])
        vendor.reset()
        queue = clf.triage(X[400:1000], capacity=0.15).queue
        reasons.append(
            {
                "method": method,
                "has a reason": np.mean(
                    [item.counterfactual is not None for item in queue]
                ),
                "queries": (vendor.rows - 600) / len(queue),
            }
        )
    place = {"data": data, "vendor": name}
    return place | {k: gain(y, predictions, s) for k, s in scores.items()}, [
        place | r for r in reasons
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4])
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    gains, reasons = zip(
        *(cell(args.data, *c) for c in itertools.product(TARGETS, VENDORS, args.seeds)),
        strict=True,
    )
    means = pd.DataFrame(gains).groupby(["data", "vendor"]).mean()
    shares = means.div(means.pop("softmax"), axis=0)
    show(
        "Gain share",
        shares.agg(["mean", "min"]).T.join(
            shares.T.set_axis(map(" ".join, shares.index), axis=1)
        ),
        2,
    )
    costs = (
        pd.DataFrame(itertools.chain(*reasons)).groupby(["method", "data", "vendor"]).mean()
    )
    show("Reasons", costs.groupby("method").agg(["mean", "min", "max"]))
    for name in (ENCODER, ZERO_SHOT):
        embedder(name).save()


if __name__ == "__main__":
    main()
