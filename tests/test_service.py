"""A service decides one request at a time, and a later job records the same decisions."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pandas as pd
from pandas.testing import assert_frame_equal

import mapie_scce as ms
from mapie_scce.display import audit_report

from .helpers import approve, fit_estimating, loans


def test_from_requests_in_threads_to_the_audit(tmp_path):
    vendor = ms.RemoteModel(approve, cache=tmp_path / "vendor.db")
    clf, log = fit_estimating(vendor, *loans(1200)), []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            decision = clf.decide(pd.DataFrame([request]).set_index("id"))
            log.append(request)
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(decision.to_dict("records")[0]).encode())

    X, y = loans(200, seed=1)
    requests = X.rename_axis("id").reset_index().to_dict("records")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def ask(request):
            address = f"http://127.0.0.1:{server.server_port}"
            with urlopen(address, json.dumps(request).encode()) as reply:
                return json.load(reply)

        try:
            with ThreadPoolExecutor(4) as pool:
                served = pd.DataFrame(pool.map(ask, requests))
        finally:
            server.shutdown()

    logged, ledger = pd.DataFrame(log).set_index("id"), ms.Ledger(tmp_path / "a.db")
    ledger.record(logged, clf.triage(logged, spot_checks=0.1, batch="2027-03-01"))
    recorded = ledger.to_frame().sort_index().reset_index(drop=True)
    del served["counterfactual_found"]  # only triage searches for reasons
    assert_frame_equal(recorded[list(served)], served, check_dtype=False, check_exact=True)
    ledger.add_outcomes(pd.Series(y).rename_axis("id"))
    assert ms.Monitor(clf).sync(ledger).ok
    assert set(ledger.findings()["state"]) <= {"held", "unclear"}
    assert "200 rows, all with an outcome" in audit_report(clf, ledger=ledger)
