"""A nightly job that can be run again after a crash. It writes to the current folder."""

import io
import json
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError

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


# The job.
def ask_vendor(X):
    connection = HTTPConnection(*server.server_address, timeout=30)
    connection.request("POST", "/", X.to_csv(index=False).encode())
    with connection.getresponse() as reply:
        if reply.status != 200:
            # The HTTP status tells the library whether to retry, or to skip a row.
            body = io.BytesIO(reply.read())
            raise HTTPError("/", reply.status, reply.reason, reply.headers, body)
        return json.load(reply)


def save(fitted, path):
    # Save a copy without the vendor's model, which may hold your API key.
    without_model = fitted.with_model(None)
    joblib.dump(without_model, f"{path}.new")
    Path(f"{path}.new").replace(path)  # so that a full disk cannot destroy the old file


def load_monitor():
    if not Path("monitor.joblib").exists():
        # Lending to someone who defaults costs 5 times as much as refusing a good loan.
        # `costs.loc[true_label, prediction]` is the cost of that mistake.
        labels = ["defaults", "repays"]
        costs = pd.DataFrame([[0, 5], [1, 0]], index=labels, columns=labels)
        # Use past outcomes to predict the model's mistakes, and review the rows where
        # chance times cost is highest. `exposure` multiplies each cost by the amount.
        confidence = ms.OutcomeConfidence(error_costs=costs, exposure="amount")
        clf = ms.ConformalSelectiveClassifier(
            vendor, coverage=0.85, confidence=confidence, random_state=0
        )
        save(ms.Monitor(clf.fit(X_past, y_past)), "monitor.joblib")
    return joblib.load("monitor.joblib").with_model(vendor)


def run_night(today, X):
    monitor = load_monitor()
    # Keep a file of each classifier. `digest_` is a short code that identifies its fit.
    archive = Path(f"classifier-{monitor.clf.digest_}.joblib")
    if not archive.exists():
        save(monitor.clf, archive)

    tonight = monitor.clf.triage(X, spot_checks=0.02, batch=today)
    ledger.record(X, tonight, model=vendor.version)  # with the version that decided
    tonight.queue.to_html(f"review-{today}.html")

    # Store the files of verdicts that reviewers have put in the folder "exports".
    exports = sorted(Path("exports").glob("*.csv"))
    skipped = ledger.add_verdicts(exports, unmatched="skip")
    if len(skipped):
        print(f"Verdicts that match no row: {len(skipped)}")

    print(monitor.sync(ledger))  # Alert someone here, unless that report is ok.
    monitor.to_html("monitor.html")
    save(monitor, "monitor.joblib")


def run_refit(**options):
    monitor = load_monitor()
    print(monitor.refit(ledger, X_past, y_past, **options))
    save(monitor, "monitor.joblib")


X_past, y_past = make_loans(4000, seed=0)
vendor = ms.RemoteModel(
    ask_vendor, classes=["defaults", "repays"], cache="vendor.db", version="v7"
)
ledger = ms.Ledger("lending.db")

X_march, y_march = make_loans(2000, seed=1)
run_night("2027-03-31", X_march)
ledger.add_outcomes(y_march)  # by ID, whenever they come
run_night("2027-04-01", make_loans(2000, seed=2)[0])
