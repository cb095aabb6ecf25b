"""Read the monitor's and the audit's figures off their pages, and hold them to the truth.

Each check returns one truth value per figure, and none for a figure that is not shown.
"""

import html
import re

import numpy as np
import pandas as pd

_RANGE = re.compile(r"([\d.]+)% (?:to|and) ([\d.]+)%")
_ROUNDING = 0.0005


def text_of(markup: str) -> str:
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def range_in(text: str) -> tuple[float, float] | None:
    found = _RANGE.search(text)
    return found and (float(found[1]) / 100, float(found[2]) / 100)


def holds(text: str, truth: float) -> list[bool]:
    ends = range_in(text)
    return [ends[0] - _ROUNDING <= truth <= ends[1] + _ROUNDING] if ends else []


def after(text: str, start: str, end: str) -> str:
    """Return the text between two marks, or "" if the first is missing."""
    return text.partition(start)[2].partition(end)[0]


def tables_in(markup: str) -> list[pd.DataFrame]:
    found = []
    for table in re.findall("<table>(.*?)</table>", markup, re.DOTALL):
        header, *rows = (
            [text_of(cell) for cell in re.findall("<t[hd].*?</t[hd]>", row, re.DOTALL)]
            for row in table.split("<tr>")[1:]
        )
        found.append(pd.DataFrame(rows, columns=header).set_index(header[0]))
    return found


def error_of(rows: pd.DataFrame) -> float:
    return np.mean(rows["prediction"] != rows["truth"])


def heard_of(table: pd.DataFrame) -> pd.DataFrame:
    """Return the batches in which some answer has an outcome. Pages leave out the rest."""
    is_known = table["accepted"] & table["outcome"].notna()
    return table[is_known.groupby(table["batch"]).transform("any")]


def check_history(history: pd.DataFrame, table: pd.DataFrame) -> dict[str, list[bool]]:
    """`table` has the decisions, with each row's `outcome` so far and its `truth`."""
    answers, covered, between = table[table["accepted"]], [], []
    wrong = answers["prediction"] != answers["truth"]
    truths = wrong.groupby([answers["batch"], answers["prediction"]]).mean().unstack()
    truths = truths.rename(columns="error[{}]".format)
    parts = history[truths.columns.intersection(history.columns)]
    for name, truth in truths.assign(error=wrong.groupby(answers["batch"]).mean()).items():
        ends = history[[f"{name}_low", f"{name}_high"]].assign(truth=truth).dropna()
        covered += ends["truth"].between(*(ends.iloc[:, k] for k in (0, 1))).tolist()
    for batch, whole in history["error"].dropna().items():
        own = parts.loc[batch][truths.loc[batch].notna()]
        if own.notna().all():
            between.append(own.min() - 1e-9 <= whole <= own.max() + 1e-9)
    return {"a batch's error": covered, "the whole between its parts": between}


def check_notes(notes: str, table: pd.DataFrame) -> dict[str, list]:
    """Check the monitor's sentences on all batches together."""
    answers = heard_of(table).query("accepted")
    whole = after(notes, "- The error among the answers is ", "\n").partition(". ")[0]
    parts = [
        holds(after(notes, f'- Among the answers "{label}", ', "\n"), error_of(rows))
        for label, rows in answers.groupby("prediction")
    ]
    ends = range_in(whole)
    return {
        "the year's error": holds(whole, error_of(answers)),
        "a prediction's error": [held for part in parts for held in part],
        "width": [ends[1] - ends[0]] if ends else [],
    }


def check_audit(page: str, table: pd.DataFrame, groups: pd.Series) -> dict[str, list[bool]]:
    table = table[["batch", "prediction", "accepted", "outcome", "truth"]].assign(
        group=groups
    )
    heard, text = heard_of(table), text_of(page.partition("<main")[2])
    answers = heard.query("accepted")
    boxes = re.findall('<div class="verdict (\\w+)">(.*?)</div>', page, re.DOTALL)
    held = [text_of(box) for state, box in boxes[1:] if state == "held"]
    on_error = [box for box in held if "of the answers are wrong" in box]
    on_coverage = [box for box in held if "get an answer" in box]
    by_group = []
    for shown in tables_in(after(page, f"<h2>Groups by {groups.name}</h2>", "<h2>")):
        for group, cells in shown.iterrows():
            rows, known = (t[t["group"] == group] for t in (table, heard))
            for column, cell in cells.items():
                by_group += _check_group(cell, column, rows, known)
    bought = after(text, "What review bought", "Groups by")
    return {
        "the audit's error": holds(
            after(page, "</b>error among the answers", "</div>"), error_of(answers)
        ),
        "a group's figure": by_group,
        "the queue's error": holds(
            after(bought, "In the queue, ", ". "), error_of(heard.query("not accepted"))
        ),
        "Held was tested": [len(answers) > 0 for _ in on_error],
        "Held fits the figures": [
            range_in(box)[1] >= float(after(box, "at least ", "%")) / 100 - _ROUNDING
            for box in on_coverage
            if range_in(box)
        ]
        + [
            range_in(box)[0] <= float(after(box, "at most ", "%")) / 100
            for box in on_error
            if range_in(box)
        ],
        "a green headline is earned": [
            len(answers) > 0 and all(state == "held" for state, _ in boxes)
        ]
        if boxes[0][0] == "held"
        else [],
    }


def _check_group(cell: str, column: str, rows: pd.DataFrame, known: pd.DataFrame) -> list:
    label = after(column, '"', '"')
    if column == "Error among the answers":
        return holds(cell, error_of(known[known["accepted"]]))
    if column.startswith("Missed") and len(deserving := known[known["truth"] == label]):
        return holds(
            cell, np.mean(deserving["accepted"] & (deserving["prediction"] != label))
        )
    if column.startswith("The model says"):
        return holds(cell, np.mean(rows["prediction"] == label))
    return holds(cell, np.mean(~rows["accepted"])) if column == "Sent to review" else []
