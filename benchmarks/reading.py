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


def first_sentence(notes: str, start: str) -> str:
    return after(notes, start, "\n").partition(". ")[0]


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
    answers = table.query("accepted")
    whole = first_sentence(notes, "- The error among the answers is ")
    parts = [
        holds(
            first_sentence(notes, f'- The error among the answers "{label}" '),
            error_of(rows),
        )
        for label, rows in answers.groupby("prediction")
    ]
    ends = range_in(whole)
    return {
        "the year's error": holds(whole, error_of(answers)),
        "a prediction's error": [held for part in parts for held in part],
        "width": [ends[1] - ends[0]] if ends else [],
    }


def check_audit(page: str, table: pd.DataFrame, groups: pd.Series) -> dict[str, list[bool]]:
    table = table.assign(group=groups)
    text = text_of(page.partition("<main")[2])
    answers = table.query("accepted")
    colour = after(page, '<div class="verdict ', '"')
    states = re.findall(
        '<b class="(\\w+)">', after(page, '<table class="promises">', "</table>")
    )
    months = tables_in(after(page, "<h2>By month</h2>", "<h2>"))
    cells = months[0].iloc[:, -1] if months else {}
    covered = answers[~(answers["confidence"] < answers["threshold"])]
    by_month = dict(list(covered.groupby(covered["batch"].str[:7])))
    shown_months = [
        (cell, error_of(by_month[name[:7]])) for name, cell in dict(cells).items()
    ]
    by_group = []
    for shown in tables_in(after(page, f"<h2>Groups by {groups.name}</h2>", "<h2>")):
        for group, figures in shown.iterrows():
            rows = table[table["group"] == group]
            for column, cell in figures.items():
                by_group += _check_group(cell, column, rows)
    bought = after(text, "What review bought", "Groups by")
    return {
        "the audit's error": holds(
            after(page, "</b>error among the answers", "</div>"), error_of(answers)
        ),
        "a group's figure": by_group,
        "the queue's error": holds(
            after(bought, "In the queue, ", ". "), error_of(table.query("not accepted"))
        ),
        "a month's error": [held for month in shown_months for held in holds(*month)],
        # Held rules out a miss by a third.
        "Held is true": [
            error <= 4 / 3 * float(after(cell, "limit ", "%")) / 100 + _ROUNDING
            for cell, error in shown_months
            if "Held" in cell
        ],
        "called broken": [colour == "broken"],
        "a green headline is earned": [set(states) == {"held"}] if colour == "held" else [],
    }


def _check_group(cell: str, column: str, rows: pd.DataFrame) -> list:
    label = after(column, '"', '"')
    if column == "Error among the answers":
        return holds(cell, error_of(rows[rows["accepted"]]))
    if column.startswith("Missed") and len(deserving := rows[rows["truth"] == label]):
        return holds(
            cell, np.mean(deserving["accepted"] & (deserving["prediction"] != label))
        )
    if column.startswith("The model says"):
        return holds(cell, np.mean(rows["prediction"] == label))
    return holds(cell, np.mean(~rows["accepted"])) if column == "Sent to review" else []
