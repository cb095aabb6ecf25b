"""Write what users store beside pickles.

    python -m tests.saved.stores ledger|cache|queue|head

These are a ledger, a vendor's cache, a queue, and a network with its selection head.
Each is stored with what the release that wrote it could read from it. A released file is
never made again.
"""

import gzip
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mapie_scce as ms
from mapie_scce._saving._saved import FORMAT_VERSION
from mapie_scce.ledger._database import VERSION as SCHEMA
from mapie_scce.nn import SelectionHead, SelectiveNetClassifier

from ..helpers import approve, estimating, loans, noisy_rows

FOLDER = Path(__file__).parent
FORGOTTEN, DISPUTED, VOIDED = "APP-1-007", "APP-1-011", "APP-9-000"


def night(number, size=40):
    X, y = loans(size, seed=number)
    X = X.astype({"region": "category"})
    X["note"] = pd.array([f"call {i % 3}" for i in range(size)], "string")
    X["day"] = pd.Timestamp("2027-03-01") + pd.to_timedelta(np.arange(size) % 5, "D")
    X.index = pd.Index([f"APP-{number}-{i:03}" for i in range(size)], name="applicant")
    return X, pd.Series(y, X.index)


def classifier():
    confidence = ms.OutcomeConfidence(estimating(fit_queries=300), exposure="age")
    clf = ms.ConformalSelectiveClassifier(
        approve, coverage=0.7, confidence=confidence, random_state=0
    )
    return clf.fit(*night(0, 200))


def plain(table):
    """Return a table as JSON holds it, whatever the release of pandas."""
    cells = table.reset_index().astype(object)
    return json.loads(cells.where(cells.notna(), None).to_json(date_format="iso"))


def read_ledger(ledger):
    X, y = ledger.training_data()
    return {
        "decisions": plain(ledger.to_frame()),
        "training data": plain(X.assign(y=y)),
        "history": plain(ledger.lookup(DISPUTED)),
        "voided": plain(ledger.lookup(VOIDED)),
        "classifiers": plain(ledger.classifiers()),
        "reviewers": plain(ledger.reviewers()),
    }


def read_queue(triage):
    queue = triage.queue
    return {
        "decisions": plain(triage.decisions),
        "queue": plain(queue.to_frame().drop(columns="reason")),
        "rows": plain(pd.concat([item.row for item in queue])),
        "counterfactuals": plain(queue.counterfactuals),
        "changes": plain(queue.changes),
        "factors": plain(queue.factors),
    }


def vendor_tables():
    X = night(1)[0]
    return [X, X[["income", "debt"]].to_numpy(), X["note"].tolist()]


def write_ledger(folder):
    clf = classifier()
    ledger, monitor = ms.Ledger(folder / "ledger.db"), ms.Monitor(clf)
    for number in (1, 2):
        X, y = night(number)
        tonight = clf.triage(X, spot_checks=5, batch=f"2027-03-0{number}")
        ledger.record(X, tonight, model="v7")
        verdicts = y[tonight.queue.to_frame().index].to_frame("verdict")
        ledger.add_verdicts(verdicts.assign(note="seen"), reviewer="desk 1")
        ledger.add_outcomes(y[::3])
    for reviewer, verdict in [("desk 1", "good"), ("desk 2", "bad")]:
        table = pd.DataFrame({"verdict": verdict}, [DISPUTED, FORGOTTEN])
        ledger.add_verdicts(table, reviewer=reviewer)
    table = pd.DataFrame({"verdict": "fraud"}, [DISPUTED])
    ledger.add_labels(["fraud"])
    ledger.add_verdicts(table, reviewer="lead", final=True)
    bad = night(9)[0]
    ledger.record(bad, clf.with_coverage(0.9).triage(bad, batch="bad"), model="v8")
    ledger.void("bad", reason="a broken feed")
    monitor.sync(ledger)
    ledger.forget([FORGOTTEN])
    save(f"ledger_{SCHEMA}.db.gz", (folder / "ledger.db").read_bytes())
    save(f"ledger_{SCHEMA}.json.gz", json.dumps(read_ledger(ledger)).encode())
    report = monitor.update(X.assign(age=900), tonight.decisions.assign(batch="later"))
    save(f"ledger_{SCHEMA}_monitor.pickle.gz", pickle.dumps((monitor, report), protocol=4))


def write_cache(folder):
    for table in vendor_tables():
        remote = ms.RemoteModel(
            lambda X: [f"answer {i}" for i in range(len(X))],
            cache=folder / "cache.db",
            version="v7",
        )
        remote.predict(table)
    save("cache.db.gz", (folder / "cache.db").read_bytes())


def write_queue(folder):
    triage = classifier().triage(night(1)[0], spot_checks=3, batch="2027-03-01")
    name = f"format_{FORMAT_VERSION}_queue_pandas_{pd.__version__[0]}.pickle.gz"
    save(name, pickle.dumps((triage, triage.queue[:2], read_queue(triage)), protocol=4))


def write_head(folder):
    X, y = noisy_rows()
    network = SelectiveNetClassifier(max_epochs=2, random_state=0)
    clf = ms.ConformalSelectiveClassifier(
        network, confidence=SelectionHead(), random_state=0
    ).fit(X, y)
    saved = pickle.dumps((clf, clf.score_samples(X[:20]).tolist()), protocol=4)
    save(f"format_{FORMAT_VERSION}_head.pickle.gz", saved)


def save(name, contents):
    with (FOLDER / name).open("xb") as file:
        file.write(gzip.compress(contents))


def main(store):
    write = {
        "ledger": write_ledger,
        "cache": write_cache,
        "queue": write_queue,
        "head": write_head,
    }[store]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))


def unpack(name, folder):
    """Copy a stored database into a folder, and return its path."""
    path = folder / name
    with gzip.open(FOLDER / f"{name}.gz") as packed, path.open("wb") as file:
        shutil.copyfileobj(packed, file)
    return path


if __name__ == "__main__":
    main(sys.argv[1])
