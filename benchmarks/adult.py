"""The main job on the raw Adult table: coverage, accuracy, queries, time and audit."""

import numpy as np
from sklearn.frozen import FrozenEstimator

import mapie_scce as ms
from mapie_scce.metrics import group_report, non_rejected_accuracy

from .measuring import REPEATS, Metered, make_parser, raw_problem, show, timed


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    model, (X_fit, y_fit), (X, y) = raw_problem("adult", folder)
    vendor = Metered(model)
    options = {"calibration_size": 0.5, "random_state": 0}
    clf = ms.ConformalSelectiveClassifier(vendor, coverage=0.8, **options)
    seconds = timed(clf.fit, X_fit, y_fit)[1]
    print(f"fit: {seconds:.1f} s, {vendor.rows} queries; {len(X)} test rows")

    decisions, predictions = clf.decide(X), model.predict(X)
    assert np.array_equal(clf.accept(X), decisions["accepted"])
    softmax = {"confidence": ms.SoftmaxResponse(), **options}
    frozen = FrozenEstimator(model)
    baseline = ms.ConformalSelectiveClassifier(frozen, coverage=0.8, **softmax)
    quality = {}
    for name, rule, settings in [
        ("labels only", clf, options),
        ("softmax", baseline.fit(X_fit, y_fit), softmax),
    ]:
        accepted = rule.accept(X)
        certified = ms.RiskControlledClassifier(rule.estimator, max_error=0.05, **settings)
        within = certified.fit(X_fit, y_fit).accept(X)
        quality[name] = {
            "accuracy, all rows": np.mean(predictions == y),
            "coverage": accepted.mean(),
            "accuracy, accepted rows": non_rejected_accuracy(y, predictions, accepted),
            "error bound": rule.error_bound(),
            "coverage certified at 5% error": within.mean(),
            "error there": 1 - non_rejected_accuracy(y, predictions, within),
        }
    show("Quality", quality)

    costs = {}
    for method in (clf.decide, clf.accept):
        vendor.reset()
        seconds = sum(timed(method, X)[1] for _ in range(REPEATS))
        costs[method.__name__] = {
            "queries per row": vendor.rows / (REPEATS * len(X)),
            "rows per second": REPEATS * len(X) / seconds,
            "time over the model's own": seconds / vendor.seconds,
            "one row, ms": 1e3
            * np.median([timed(method, X[i : i + 1])[1] for i in range(21)]),
        }
    show("Cost", costs, 2)

    for by in (None, "sex"):
        accepted = clf.set_params(by=by).fit(X_fit, y_fit).accept(X)
        show(f"by={by!r}", group_report(y, predictions, accepted, X["sex"]))


if __name__ == "__main__":
    main()
