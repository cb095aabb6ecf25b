"""A nightly job, end to end. It writes to the current folder."""

import io
import json
import os
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import joblib
import numpy as np
import pandas as pd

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
X_past, y_past = make_loans(4000, seed=0)
X_new, y_late = make_loans(5000, seed=1)
X_new.to_csv("tonight.csv", index_label="applicant")


def ask_vendor(X):
    connection = HTTPConnection(*server.server_address, timeout=30)
    connection.request("POST", "/", X.to_csv(index=False).encode())
    with connection.getresponse() as reply:
        if reply.status != 200:
            raise OSError(f"The vendor answered {reply.status}.")  # so it is retried
        return json.load(reply)


def save(monitor):
    """Save without the client. A full disk must not destroy last night's file."""
    joblib.dump(monitor.with_model(None), "monitor.joblib.new")
    os.replace("monitor.joblib.new", "monitor.joblib")


vendor = ms.RemoteModel(
    ask_vendor, classes=["defaults", "repays"], cache="vendor.db", max_queries=50_000
)

# Once: fit, and save.
confidence = ms.OutcomeConfidence(error_costs=[[0, 5], [1, 0]], exposure="amount")
clf = ms.ConformalSelectiveClassifier(
    vendor, coverage=0.85, confidence=confidence, random_state=0
).fit(X_past, y_past)
save(ms.Monitor(clf))
print(f"Fitting billed {vendor.n_queries_:,} rows.")

# Every night: load, decide, record, write the queue, check, and save.
monitor = joblib.load("monitor.joblib").with_model(vendor)
ledger = ms.Ledger("lending.db")
X = pd.read_csv("tonight.csv", index_col="applicant")
tonight = monitor.clf.triage(X, spot_checks=50, batch="2027-03-03")
ledger.record(X, tonight, model="v7")
tonight.queue.to_html("review.html")
print(monitor.sync(ledger))
save(monitor)

# When outcomes arrive: by ID, of any nights, in any order.
ledger.add_outcomes(y_late.sample(frac=1, random_state=0))
print(monitor.sync(ledger))
save(monitor)
monitor.to_html("monitor.html")
first = tonight.queue.to_frame().index[0]
print(first, *ledger.lookup(first)["text"])

server.shutdown()
server.server_close()
