import difflib
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

from docs.refresh import PAGES, ROOT, run_examples

from .test_docstrings import NAMES


def outputs_of(text):
    """Return the words of each output. Digits differ between processors, so mask them."""
    outputs = re.findall(r"```text\n(.*?)```", text, flags=re.DOTALL)
    return [re.sub(r"-?\d[\d.,]*", "0", output).split() for output in outputs]


def check_image(path):
    assert path.is_file()
    assert plt.get_fignums() or Path(f"{path.stem}.html").is_file()


@pytest.mark.full_training
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_warnings_and_print_what_is_shown(
    page, tmp_path, monkeypatch, request
):
    if page.name == "text.md":
        shutil.copy(request.getfixturevalue("shared") / "data" / "clinc.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    fresh = run_examples(page, check_image)
    for now, shown in zip(*map(outputs_of, (fresh, page.read_text("utf-8"))), strict=True):
        # Another processor may also put another row first.
        assert difflib.SequenceMatcher(None, now, shown, False).ratio() > 0.5, (now, shown)


def test_every_public_name_has_a_page():
    listed = re.findall(
        r"^   (\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(name.rpartition(".")[2] for name in NAMES)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_nightly_job_can_be_run_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (ROOT / "docs/examples/nightly.py").read_text()
    job = {"__name__": "job"}
    exec(script.partition("\nX_march, y_march")[0], job)
    for seed, today in enumerate(["2027-03-31", "2027-04-01"], start=1):
        X, y = job["make_loans"](600, seed)
        job["run_night"](today, X)
        before = job["ledger"].to_frame(), job["vendor"].n_queries_
        job["run_night"](today, X)
        assert job["ledger"].to_frame().equals(before[0])
        assert job["vendor"].n_queries_ == before[1]
        job["ledger"].add_outcomes(y)
    assert len(list(tmp_path.glob("classifier-*.joblib"))) == 2
    # Reviewers' files outlive an erasure and a voided night.
    Path("exports").mkdir()
    Path("exports/a.csv").write_text(
        "row,verdict,batch,reviewer\n"
        "APP-1-0000,repays,2027-03-31,a\nAPP-2-0000,repays,2027-04-01,a"
    )
    job["ledger"].forget(["APP-1-0000"])
    job["ledger"].void("2027-04-01", reason="a broken feed")
    job["run_night"]("2027-04-02", job["make_loans"](600, 3)[0])
    assert job["ledger"].to_frame()["verdict"].isna().all()
    job["server"].shutdown()
    job["server"].server_close()
