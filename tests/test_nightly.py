"""The manual's nightly job, run as a user would schedule it."""

import multiprocessing
import os
import runpy
import signal
from pathlib import Path

import joblib
import numpy as np
import pytest

import mapie_scce as ms

SCRIPT = Path(__file__).parents[1] / "docs" / "examples" / "nightly.py"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """The script's names after its two nights, with its vendor still listening."""
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(SCRIPT)["run_night"].__globals__
    yield names
    names["server"].shutdown()
    names["server"].server_close()


def files_that_hold(secrets):
    return {
        path.name
        for path in Path().iterdir()
        if any(secret in path.read_bytes() for secret in secrets)
    }


def test_forgotten_people_remain_only_in_old_classifiers_and_pages(job, capsys):
    X, y = job["make_loans"](600, seed=3)
    people = X.index[:40]
    X.loc[people, "income"] += np.random.default_rng(0).random(40) / 10  # theirs alone
    job["run_night"]("2027-04-02", X)
    job["ledger"].add_outcomes(y)
    job["run_refit"]()
    job["run_night"]("2027-05-01", job["make_loans"](300, seed=4)[0])
    incomes = X.loc[people, "income"].to_numpy()
    secrets = [
        *(person.encode() for person in people),
        *(income.tobytes() for income in incomes),
        *(str(income).encode() for income in incomes),
    ]
    old = f"classifier-{job['ledger'].classifiers().index[-1]}.joblib"
    page = "review-2027-04-02.html"
    assert files_that_hold(secrets) == {"lending.db", "monitor.joblib", old, page}

    job["ledger"].forget(people)
    monitor = joblib.load("monitor.joblib").with_model(job["vendor"])
    assert [alarm.kind for alarm in monitor.sync(job["ledger"]).alarms] == ["erasure"]
    job["run_refit"]()
    capsys.readouterr()
    job["run_night"]("2027-05-02", job["make_loans"](300, seed=5)[0])
    assert files_that_hold(secrets) == {old, page}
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


def killed_at(job, owner, method, *night):
    """Run a night in another process, which is killed when it reaches a method."""

    def run():
        setattr(owner, method, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
        job["vendor"] = ms.RemoteModel(**job["vendor"].get_params(deep=False))
        job["run_night"](*night)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.filterwarnings(
    "ignore:.*fork", "ignore:The new model answers", "ignore:The index repeats"
)
def test_a_bad_quarter(job, capsys):
    ledger, archives, truths = job["ledger"], {}, {}

    def night(today, X=None):
        rows, y = job["make_loans"](300, seed=int(today.replace("-", "")))
        # Some of the people of the first night come back every time.
        rows.index = y.index = [f"APP-1-{k:04}" for k in range(20)] + list(y.index[20:])
        truths[today] = y
        job["run_night"](today, rows if X is None else X(rows))
        for path in Path().glob("classifier-*.joblib"):
            assert archives.setdefault(path, path.read_bytes()) == path.read_bytes()
        return capsys.readouterr().out

    def refit(**options):
        job["run_refit"](**options)
        return capsys.readouterr().out

    # Two months with a few verdicts, and no outcome.
    for today in "2027-04-30", "2027-05-30":
        assert "no alarm" in night(today)
        ledger.add_verdicts(ledger.pending()[-20:].assign(verdict="repays"), reviewer="a")
    assert "6,000 have an outcome, and 40 have only a verdict" in refit()
    night("2027-06-01")

    # A rollback.
    monitor, first = job["load_monitor"](), ledger.classifiers().index[0]
    monitor.switch_to(joblib.load(f"classifier-{first}.joblib").with_model(job["vendor"]))
    job["save"](monitor, "monitor.joblib")
    assert "no alarm" in night("2027-06-02")

    # A broken feed across the end of a month.
    for today in "2027-06-30", "2027-07-01":
        assert "Column 'income'" in night(today, lambda X: X.assign(income=X["income"] / 3))
        assert "declined" in refit()
    for today in "2027-06-30", "2027-07-01":
        ledger.void(today, reason="incomes came in another unit")
        assert "no alarm" in night(today)

    # Killed before the record, and after it.
    X = job["make_loans"](300, seed=7)[0]
    killed_at(job, ms.Ledger, "record", "2027-07-02", X)
    killed_at(job, ms.Monitor, "to_html", "2027-07-02", X)
    assert "no alarm" in night("2027-07-02", lambda _: X)
    before = ledger.to_frame()
    night("2027-07-02", lambda _: X)
    assert ledger.to_frame().equals(before)

    # The outcomes come at last, and so does a new version of the vendor's model.
    for today in "2027-04-30", "2027-05-30":
        ledger.add_outcomes(truths[today], batch=today)
    job["vendor"] = ms.RemoteModel(
        lambda X: np.where(X["income"] - X["amount"] / 1000 > 33, "repays", "defaults"),
        classes=["defaults", "repays"],
        cache="vendor.db",
        version="v8",
    )
    assert "Switched" in refit()
    assert "no alarm" in night("2027-07-03")

    def retired(X):
        raise RuntimeError("This version is gone.")

    decided = ledger.to_frame()
    assert set(decided["batch"]) == {"2027-03-31", "2027-04-01", *truths}
    assert len(job["load_monitor"]().history) == decided["batch"].nunique()
    rows = ledger.training_data()[0]
    for (digest, version), at in decided.groupby(["classifier", "model"]).indices.items():
        cached = ms.RemoteModel(retired, cache="vendor.db", version=version)
        clf = joblib.load(f"classifier-{digest}.joblib").with_model(cached)
        columns = ["prediction", "accepted", "confidence"]
        assert np.array_equal(clf.decide(rows.iloc[at])[columns], decided.iloc[at][columns])
