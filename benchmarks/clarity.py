"""Print 20 reasons each from Adult, loans and CLINC, for a reader to judge."""

import warnings

import numpy as np
import pandas as pd

import mapie_scce as ms

from . import models, real_tables, tables, text
from .measuring import make_parser

PLAIN_NAMES = {
    "education_num": "years of schooling",
    "workclass": "kind of employer",
    "emp_length": "years in the job",
    "delinq_2y": "late payments in two years",
    "months_since_last_delinq": "months since a late payment",
    "earliest_credit_line": "year of first credit",
    "inquiries_last_12m": "credit checks in a year",
    "accounts_opened_24m": "accounts opened in two years",
    "total_debit_limit": "total card limit",
    "total_credit_utilized": "credit in use",
    "num_mort_accounts": "number of mortgages",
    "account_never_delinq_percent": "percent of accounts never late",
    "public_record_bankrupt": "bankruptcies",
    "term": "months to repay",
}
PLAIN_VALUES = {
    "Married-civ-spouse": "married",
    "Never-married": "never married",
    "Self-emp-not-inc": "self-employed",
    "Self-emp-inc": "own company",
    "Local-gov": "local government",
    "State-gov": "state government",
    "Federal-gov": "federal government",
    "Machine-op-inspct": "machine operator",
    "Other-service": "service worker",
    "Verified": "yes",
    "Not Verified": "no",
    "Source Verified": "its source only",
    "meta": "assistant settings",
}
LABELS = {
    "adult": ["low income", "high income"],
    "loans": ["grade A", "grade B", "grade C", "grade D"],
}


def queues(name: str, folder, seed: int, values: dict) -> list[ms.Explanations]:
    """Return a queue from a classifier without outcomes, and one from a classifier with."""
    if name == "clinc":
        tickets = pd.read_csv(folder / "clinc.csv").replace(values)
        X, y, names = (
            tickets["text"],
            tickets["domain"].str.replace("_", " ").to_numpy(),
            None,
        )
    else:
        X, y = tables.load(name, folder)
        X = X.replace(values)
        y = np.array(LABELS[name])[y]
        names = {column: PLAIN_NAMES.get(column, column.replace("_", " ")) for column in X}
    vendors, known, (new, _) = real_tables.thirds(X, y, seed)
    if name == "clinc":
        model = text.fit_vendor("TF-IDF", *vendors)
    else:
        model = models.fit_vendor("lightgbm", name, *vendors, seed)
    without = None if name == "clinc" else ms.EstimatedDistance()
    return [
        ms.ConformalSelectiveClassifier(
            model.predict, coverage=0.85, confidence=confidence, random_state=seed
        )
        .fit(*known)
        .triage(new[:600], names=names)
        .queue
        for confidence in (without, ms.OutcomeConfidence())
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain-values", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(args.seed)
    for name in "adult", "loans", "clinc":
        print(f"\n## {name}\n")
        both = queues(name, args.data, args.seed, PLAIN_VALUES if args.plain_values else {})
        drawn = [queue[k] for queue in both for k in rng.permutation(len(queue))[:10]]
        for number, reason in enumerate(drawn, start=1):
            ticket = f"[Ticket: {np.ravel(reason.row)[0]}] " if name == "clinc" else ""
            print(f"{number}. {ticket}{reason.text}")


if __name__ == "__main__":
    main()
