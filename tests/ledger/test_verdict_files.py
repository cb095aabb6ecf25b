"""The page's export, as people and spreadsheets save it again."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms

from ..helpers import FirstColumn

HEADER = "row,verdict,note,batch,reviewer,time\r\n"
LINES = 'a,True,"late, twice",2027-03-03,Ana,\r\nb,False,,2027-03-03,Ana,\r\n'


@pytest.fixture(params=["queue", "ledger"])
def read(request, tmp_path):
    """Read verdicts on a batch whose first two IDs are its queue, by either route."""

    def read(source, ids="abcd"):
        X = pd.DataFrame({"x": np.linspace(0.1, 1, len(ids))}, list(ids))
        clf = ms.PercentileSelectiveClassifier(
            lambda X: X["x"] > 0.5, confidence=FirstColumn()
        )
        tonight = clf.fit(X).triage(X, capacity=2, batch="2027-03-03")
        source = io.StringIO(source) if isinstance(source, str) else source
        if request.param == "queue":
            found = tonight.queue.read_verdicts(source)["verdict"]
        else:
            ledger = ms.Ledger(tmp_path / f"{len(list(tmp_path.iterdir()))}.db")
            ledger.record(X, tonight)
            ledger.add_verdicts(source, reviewer="Ana")
            found = ledger.to_frame()["verdict"].set_axis(X.index)
        return found.dropna().to_dict()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + HEADER + LINES,
        (HEADER + LINES).replace("\r\n", ",\r\n"),
        HEADER + LINES.replace("\r\n", ",\r\n"),
        "Verdicts of March\r\n\r\n" + HEADER + LINES,
        "sep=;\r\n" + (HEADER + LINES).replace(",", ";"),
        HEADER + LINES.replace("2027-03-03", "3/3/2027"),
        HEADER + LINES.replace("2027-03-03", "03.03.27").replace("True", "TRUE"),
        HEADER + LINES + HEADER + ",,,,,\r\n",
    ],
)
def test_a_file_that_was_saved_again_gives_the_clean_result(read, text):
    assert read(text) == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            HEADER + LINES.replace('"', "").replace("Ana,", "Ana,2027-03-04"),
            "put the note in quotes",
        ),
        (HEADER + 'a,True,"late', "cut short"),
        (HEADER + LINES.replace("2027-03-03", "46449"), "batch '46449'"),
        ("row,verdict,Verdict\na,True,False", "repeat the columns"),
        ((HEADER + LINES).encode("utf-16"), "UTF-8"),
        ("", "empty"),
    ],
)
def test_a_refusal_names_its_cause(read, source, cause):
    with pytest.raises(ValueError, match=cause):
        read(io.BytesIO(source) if isinstance(source, bytes) else source)


def test_dropped_zeros_are_restored_where_one_row_fits(read):
    assert read("row,verdict\n7,True\n", ["007", "008", "1", "2"]) == {"007": True}
    assert read("row,verdict\n007,True\n7,False\n", ["007", "7", "1", "2"]) == {
        "007": True,
        "7": False,
    }
    with pytest.raises(ValueError, match="leading zeros"):
        read("row,verdict\n7,True\n7,False\n", ["007", "7", "1", "2"])


def test_a_verdict_never_goes_to_a_namesake_outside_the_queue(read, request):
    arguments = "row,verdict\n7,True\n", ["007", "008", "7", "8"]
    if "queue" in request.node.callspec.id:
        assert read(*arguments) == {"007": True}
    else:
        with pytest.raises(ValueError, match=r"\['007', '7'\]"):
            read(*arguments)


def test_dates_are_read_where_one_reading_fits(read):
    days = [datetime.date(2027, *day) for day in [(3, 4), (4, 3), (3, 20), (5, 6)]]
    assert read("row,verdict\n2027-03-04,True\n", days) == {days[0]: True}
    assert read("row,verdict\n20/03/2027,True\n5/6/2027,False\n", days[::-1]) == {
        days[2]: True,
        days[3]: False,
    }
    with pytest.raises(ValueError, match="rewrites dates"):
        read("row,verdict\n3/4/2027,True\n", days)


def test_a_rounded_id_is_refused(read):
    with pytest.raises(ValueError, match="rounds long numbers"):
        read("row,verdict\n4.61169E+18,True\n", [2**62 + k for k in range(4)])
