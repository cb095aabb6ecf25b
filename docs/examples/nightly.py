"""A nightly job that is safe to run twice. It writes to the current folder."""

import io
import json
import threading
from copy import copy
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

import mapie_scce as ms


# Stand-ins for your vendor and your data.
class Vendor(BaseHTTPRequestHandler):
    def do_POST(self):
        X = pd.read_csv(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
        labels = np.where(X["income"] - X["amount"] / 1000 > 30, "repays", "defaults")
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(labels.tolist()).encode())


def make_loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    income, amount = rng.normal(50, 15, n_rows).round(1), rng.integers(1, 40, n_rows) * 500
    sector = rng.choice(["farming", "retail", "health"], n_rows, p=[0.1, 0.5, 0.4])
    means = income - amount / 1000 - 15 * (sector == "farming") + rng.normal(0, 5, n_rows)
    ids = [f"APP-{seed}-{i:04}" for i in range(n_rows)]
    X = pd.DataFrame({"income": income, "amount": amount, "sector": sector}, ids)
    return X, pd.Series(np.where(means > 30, "repays", "defaults"), ids)


server = ThreadingHTTPServer(("127.0.0.1", 0), Vendor)
threading.Thread(target=server.serve_forever, daemon=True).start()


# The job.
def ask_vendor(X):
    connection = HTTPConnection(*server.server_address, timeout=30)
    connection.request("POST", "/", X.to_csv(index=False).encode())
    with connection.getresponse() as reply:
        if reply.status != 200:
            # The status tells an outage, which is retried, from a refused row.
            body = io.BytesIO(reply.read())
            raise HTTPError("/", reply.status, reply.reason, reply.headers, body)
        return json.load(reply)


def save(fitted, path):
    """Save without the client. A full disk must not destroy last night's file."""
    joblib.dump(fitted.with_model(None), f"{path}.new")
    Path(f"{path}.new").replace(path)


def first_monitor():
    confidence = ms.OutcomeConfidence(error_costs=[[0, 5], [1, 0]], exposure="amount")
    clf = ms.ConformalSelectiveClassifier(
        vendor, coverage=0.85, confidence=confidence, random_state=0
    )
    return ms.Monitor(clf.fit(*make_loans(4000, seed=0)))


def run_night(today, X):
    is_first = not Path("monitor.joblib").exists()
    monitor = first_monitor() if is_first else joblib.load("monitor.joblib")
    monitor = monitor.with_model(vendor)
    nights = ledger.classifiers()["last_batch"]
    if len(nights) and nights.max() < today:  # no rerun
        # A fitted classifier holds rows, so it is replaced when people are forgotten.
        alarms = copy(monitor).sync(ledger).alarms
        if nights.max()[:7] < today[:7] or "erasure" in [alarm.kind for alarm in alarms]:
            monitor.switch_to(clone(monitor.clf).fit(*ledger.training_data()))
    save(monitor, "monitor.joblib")  # so that a rerun decides with the same classifier

    tonight = monitor.clf.triage(X, spot_checks=50, batch=today)
    ledger.record(X, tonight, model=vendor.version)
    save(monitor.clf, f"classifier-{ledger.classifiers().index[-1]}.joblib")
    tonight.queue.to_html("review.html")
    exports = sorted(Path("exports").glob("*.csv"))
    # Old exports may name a forgotten person or a voided night.
    skipped = ledger.add_verdicts(exports, unmatched="skip")
    for cause, count in skipped["cause"].value_counts().items():
        print(f"Verdicts not stored, {cause}: {count}")

    report = monitor.sync(ledger)
    monitor.to_html("monitor.html")
    print(report)  # Page someone unless report.ok, before the monitor is saved.
    save(monitor, "monitor.joblib")


vendor = ms.RemoteModel(
    ask_vendor, classes=["defaults", "repays"], cache="vendor.db", version="v7"
)
ledger = ms.Ledger("lending.db")

X_march, y_march = make_loans(5000, seed=1)
run_night("2027-03-31", X_march)
left_over = ledger.add_outcomes(y_march, unmatched="skip")  # by ID, whenever they come
run_night("2027-04-01", make_loans(5000, seed=2)[0])

server.shutdown()
server.server_close()
