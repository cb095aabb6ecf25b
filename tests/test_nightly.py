"""The manual's nightly job, run as a user would schedule it."""

import runpy
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import joblib
import numpy as np
import pytest

SCRIPT = Path(__file__).parents[1] / "docs" / "examples" / "nightly.py"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """The script's names after its two nights, with its vendor listening again."""
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(SCRIPT)["run_night"].__globals__
    with ThreadingHTTPServer(("127.0.0.1", 0), names["Vendor"]) as server:
        names["server"] = server
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield names
        server.shutdown()


def files_that_hold(secrets):
    return {
        path.name
        for path in Path().iterdir()
        if any(secret in path.read_bytes() for secret in secrets)
    }


def test_forgotten_people_remain_only_in_the_files_of_old_classifiers(job, capsys):
    X, y = job["make_loans"](600, seed=3)
    people = X.index[:40]
    X.loc[people, "income"] += np.random.default_rng(0).random(40) / 10  # theirs alone
    job["run_night"]("2027-04-02", X)
    job["ledger"].add_outcomes(y)
    job["run_night"]("2027-05-01", job["make_loans"](300, seed=4)[0])  # a refit
    incomes = X.loc[people, "income"].to_numpy()
    secrets = [
        *(person.encode() for person in people),
        *(income.tobytes() for income in incomes),
        *(str(income).encode() for income in incomes),
    ]
    old = f"classifier-{job['ledger'].classifiers().index[-1]}.joblib"
    assert files_that_hold(secrets) == {"lending.db", "monitor.joblib", old}

    job["ledger"].forget(people)
    monitor = joblib.load("monitor.joblib").with_model(job["vendor"])
    assert [alarm.kind for alarm in monitor.sync(job["ledger"]).alarms] == ["erasure"]
    capsys.readouterr()
    job["run_night"]("2027-05-02", job["make_loans"](300, seed=5)[0])
    assert files_that_hold(secrets) == {old}
    assert "no alarm" in capsys.readouterr().out


def test_a_row_that_the_vendor_refuses_goes_to_review(job):
    def refuse_mining(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if b"mining" in body:
            self.send_response_only(400)
            self.end_headers()
            self.wfile.write(b"No such sector.")
        else:
            self.rfile = job["io"].BytesIO(body)
            job["Vendor"].do_POST(self)

    strict = type("Strict", (job["Vendor"],), {"do_POST": refuse_mining})
    job["server"].RequestHandlerClass = strict
    X = job["make_loans"](100, seed=3)[0]
    X.loc["APP-3-0007", "sector"] = "mining"
    job["run_night"]("2027-04-02", X)
    reason = job["ledger"].lookup("APP-3-0007")["text"].item()
    assert reason.startswith("The vendor refused this row: HTTP Error 400: No such sector.")
