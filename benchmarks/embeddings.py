"""CLINC's sentence embeddings as a table, for a vendor that may see only real rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import mapie_scce as ms
from mapie_scce.metrics import compare_queues

from . import real_tables
from .measuring import make_parser, show, timed
from .text import ENCODER, embedder

VENDORS = {
    "logistic": LogisticRegression(C=10, max_iter=1000),
    "mlp": MLPClassifier(64, alpha=0.01, random_state=0),
}


def measure(X: pd.DataFrame, y: np.ndarray, vendor: str, seed: int) -> pd.DataFrame:
    vendors, (X_fit, y_fit), (X, y) = real_tables.thirds(X, y, seed)
    model = VENDORS[vendor].fit(*vendors)
    predictions = model.predict(X)
    scores = {"the hidden probabilities": model.predict_proba(X).max(axis=1)}
    costs = {}
    targets = {"the surrogate": model.predict(X_fit), "your own model": y_fit}
    for name, target in targets.items():
        rival, seconds = timed(LogisticRegression(C=10, max_iter=1000).fit, X_fit, target)
        scores[name] = rival.predict_proba(X)[predictions[:, None] == rival.classes_]
        costs[name] = seconds, len(pickle.dumps(rival)) / 1e6
    box = ms.BlackBox(model.predict, real_rows_only=True)
    for confidence in ms.EstimatedDistance(), ms.OutcomeConfidence():
        name = type(confidence).__name__
        clf = ms.ConformalSelectiveClassifier(box, confidence=confidence, random_state=seed)
        seconds = timed(clf.fit, X_fit, y_fit)[1]
        scores[name] = clf.score_samples(X)
        costs[name] = seconds, len(pickle.dumps(clf.with_model(None))) / 1e6
    table = compare_queues(y, predictions, scores, review_rates=[0.15]).table
    costs = pd.DataFrame(costs, ["seconds to fit", "MB"]).T
    return table.set_index("queue")[["caught", "low", "high"]].join(costs)


def main() -> None:
    args = make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    tickets = pd.read_csv(args.data / "clinc.csv").sample(10_000, random_state=0)
    X = pd.DataFrame(embedder(ENCODER).encode(tickets["text"].tolist()))
    embedder(ENCODER).save()
    for vendor in VENDORS:
        show(f"A 15% queue, {vendor}", measure(X, tickets["domain"].to_numpy(), vendor, 0))


if __name__ == "__main__":
    main()
