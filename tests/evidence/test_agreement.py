"""Whatever happens to a ledger, the monitor loses no batch and agrees with the audit."""

import functools
import pickle
import shutil
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import mapie_scce as ms
from mapie_scce.display import audit_report

from .streams import fitted, headline, rows, truth

NAMES = ["2027-01-05", "2027-01-20", "2027-02-03", "2027-03-03", "week-1", "1000"]
picks = st.integers(0, 99)
errors = st.sampled_from([0.05, 0.5])
has_batches = precondition(lambda self: self.batches)


@functools.cache
def classifiers():
    return fitted(), fitted(None, seed=2000), fitted(0.3, seed=3000)


class Desk(RuleBasedStateMachine):
    """`batches` is a plain model of the ledger: a table of decisions by name."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.ledger = ms.Ledger(self.folder / "ledger.db")
        self.batches, self.backup, self.n_recorded = {}, None, 0
        self.in_use = 0
        self.monitor = ms.Monitor(classifiers()[0])
        self.is_checked = {}  # by batch's number: whether the monitor could check its rows

    def pick(self, number):
        name = sorted(self.batches)[number % len(self.batches)]
        return name, self.batches[name]

    @initialize(error=errors)
    def start(self, error):
        self.record(NAMES[1], 150, None)
        self.add_outcomes(0, error, 1)

    @rule(
        name=st.sampled_from(NAMES),
        size=st.sampled_from([1, 30, 150]),
        by=st.none() | st.integers(0, 2),
    )
    def record(self, name, size, by):
        if name in self.batches:
            return
        self.n_recorded += 1
        X, by = rows(size, self.n_recorded), self.in_use if by is None else by
        triage = classifiers()[by].triage(X, spot_checks=5, batch=name)
        self.ledger.record(X, triage)
        table = triage.decisions[["prediction", "accepted"]].join(X)
        self.batches[name] = table.assign(
            outcome=None, is_kept=True, by=by, number=self.n_recorded
        )

    @has_batches
    @rule(which=picks, error=errors | st.none(), share=st.sampled_from([0.3, 1]))
    def add_outcomes(self, which, error, share):
        """They may correct earlier ones. With no `error`, they withdraw them."""
        name, table = self.pick(which)
        told = table[table["is_kept"]][: int(np.ceil(share * len(table)))]
        y = truth(told, error, which) if error else pd.Series(None, told.index, object)
        self.ledger.add_outcomes(y, batch=name, correct=True)
        table.loc[told.index, "outcome"] = y.astype(object)

    @has_batches
    @rule(which=picks)
    def void(self, which):
        name, table = self.pick(which)
        self.ledger.void(name, reason=f"fault {table['number'].iloc[0]}")
        del self.batches[name]

    @has_batches
    @rule(which=picks)
    def forget(self, which):
        table = self.pick(which)[1]
        people = table.index[table["is_kept"]][:3]
        self.ledger.forget(people)
        table.loc[people, "is_kept"] = False

    @rule(which=st.integers(0, 2))
    def switch(self, which):
        self.monitor.switch_to(classifiers()[which])
        self.in_use = which

    @rule()
    def save_and_load(self):
        self.monitor = pickle.loads(pickle.dumps(self.monitor))

    @rule()
    def back_up(self):
        shutil.copy(self.folder / "ledger.db", self.folder / "backup.db")
        self.backup = deepcopy(self.batches)

    @precondition(lambda self: self.backup is not None)
    @rule()
    def restore(self):
        shutil.copy(self.folder / "backup.db", self.folder / "ledger.db")
        self.batches = deepcopy(self.backup)

    @rule()
    def sync(self):
        report = self.monitor.sync(self.ledger)
        history = self.monitor.history
        assert sorted(history.index) == sorted(self.batches)
        is_checked = {}
        for name, table in self.batches.items():
            number, row = table["number"].iloc[0], history.loc[name]
            can_check = table["by"].iloc[0] == self.in_use and table["is_kept"].any()
            is_checked[number] = self.is_checked.get(number, can_check)
            assert ("unchecked" not in row["alarms"]) == is_checked[number]
            assert row["rows"] == len(table)
            answers = table[table["accepted"]]
            is_complete = len(answers) and answers["outcome"].notna().all()
            if is_complete:
                assert row["error"] == np.mean(answers["outcome"] != answers["prediction"])
            elif answers["outcome"].isna().all():
                assert np.isnan(row["error"])
        self.is_checked = is_checked
        alarmed = history["alarms"].str.contains("error").sum() if len(history) else 0
        assert alarmed or "error" not in [alarm.kind for alarm in report.alarms]
        if alarmed:
            assert "broken" in set(
                self.ledger.findings().query("promise == 'error'")["state"]
            )

    def teardown(self):
        self.sync()
        if self.batches and self.monitor.history["alarms"].str.contains("error").any():
            assert (
                headline(audit_report(self.monitor.clf, ledger=self.ledger))[0] == "broken"
            )
        shutil.rmtree(self.folder)


TestDesk = Desk.TestCase
TestDesk.settings = settings(max_examples=25, stateful_step_count=20)
