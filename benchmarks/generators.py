"""Each generator on raw German Credit and Adult: success, cost and sparsity."""

import warnings

import numpy as np
import pandas as pd

from mapie_scce.explainers import ILS, LORE, BoundarySearch, DiCE, GrowingSpheres

from .measuring import MeteredWithProbabilities, make_parser, raw_problem, show, timed

# Each with the most rows that it is given.
GENERATORS = {
    "BoundarySearch": (BoundarySearch(), 2000),
    "GrowingSpheres": (GrowingSpheres(), 1000),
    "ILS": (ILS(), 1000),
    "DiCE kdtree": (DiCE(), 100),
    "DiCE random": (DiCE(method="random"), 100),
    "DiCE genetic": (DiCE(method="genetic"), 100),
    "LORE genetic": (LORE(), 10),
    "LORE random": (LORE(neighborhood="random"), 10),
}


def measure(explainer, model, X_reference, X) -> dict:
    vendor = MeteredWithProbabilities(model)
    explainer.set_params(random_state=0).fit(vendor, X_reference)
    vendor.reset()
    found, seconds = timed(explainer.generate, X)
    assert np.all(model.predict(found.rows) != model.predict(X)[found.source])
    origin = X.iloc[found.source].reset_index(drop=True)
    changed = (origin != found.rows) & ~(origin.isna() & found.rows.isna())
    return {
        "rows": len(X),
        "share found": len(set(found.source)) / len(X),
        "seconds per row": seconds / len(X),
        "queries per row": vendor.rows / len(X),
        "columns changed": changed.sum(axis=1).mean(),
    }


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    warnings.filterwarnings("ignore", ".*found no counterfactual")  # it is in the table
    for table in ("german", "adult"):
        model, (X_fit, _), (X, _) = raw_problem(table, folder)
        unseen = pd.concat([X, X_fit])  # by the model; German has too few test rows
        results = {
            name: measure(explainer, model, X_fit, unseen[:n_rows])
            for name, (explainer, n_rows) in GENERATORS.items()
        }
        show(table, pd.DataFrame(results).T, 5)


if __name__ == "__main__":
    main()
