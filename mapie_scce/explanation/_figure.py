"""The figure of one explanation: heading, confidence, changes and factors.

`Facts` holds one row's decision and its reason. A change is an edit to one column, on the
way to a counterfactual. A factor is a value with a weight: positive for the prediction,
negative against it. `literal()` gives the text options under which matplotlib draws a
user's string as it is, and not as a formula.
"""

import textwrap
import unicodedata
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from .._utils._rendering import literal
from ._facts import (
    Facts,
    describe,
    factors_title,
    heading,
    model_says,
    outcome_of_change,
    points_to,
    value_of,
)

_MAX_CHANGES = 40
_LINE_INCHES = 0.19  # the height of a line of text
_HEADER_LINES = 1.5  # the height of a panel's headings, in lines of text


def draw(facts: Facts, calibration_scores: np.ndarray, fig: FigureBase | None) -> Any:
    """Draw the panels one below another, on `fig` or a new figure, and return the figure.

    If there is no change, the reason is written out in place of the table of changes. The
    panel of factors is left out if there are none.
    """
    rows = _table_rows(facts)
    # In lines of text: those of the row's tallest cell, and half a line of padding.
    row_heights = [max(cell.count("\n") + 1 for cell in cells) + 0.5 for cells, _ in rows]
    banner_inches = 0.6
    scale_inches = 1.5
    max_reason_lines = 5
    table_lines = sum(row_heights) + _HEADER_LINES if rows else max_reason_lines
    panel_inches = [banner_inches, scale_inches, _LINE_INCHES * table_lines]
    if facts.factors:
        # A factor takes up to two lines of text, and a little padding.
        factor_lines = 2.2 * len(facts.factors) + _HEADER_LINES
        panel_inches.append(_LINE_INCHES * factor_lines)
    if fig is None:
        gap_inches = 0.5 * len(panel_inches)
        fig = plt.figure(figsize=(9, sum(panel_inches) + gap_inches), layout="constrained")
    # A user's figure may have no constrained layout to keep the panels apart.
    spacing = {} if fig.figure.get_constrained_layout() else {"hspace": 0.7}
    banner_ax, scale_ax, table_ax, *factor_axes = fig.subplots(
        len(panel_inches), height_ratios=panel_inches, gridspec_kw=spacing
    )
    _draw_banner(banner_ax, facts)
    _draw_scale(scale_ax, facts, calibration_scores)
    table_ax.set_axis_off()
    if rows:
        _draw_changes(table_ax, facts, rows, row_heights)
    else:
        reason = _wrap(describe(facts), width=95, max_lines=max_reason_lines)
        table_ax.text(0, 1, reason, va="top", **literal())
    if factor_axes:
        _draw_factors(factor_axes[0], facts)
    return fig


def _draw_factors(ax: Axes, facts: Facts) -> None:
    """Draw a line per factor: its column, its value, and a bar for its weight.

    The x axis runs from 0 to 1, and the y axis downwards, with one unit per factor. A bar
    goes right if its factor is for the prediction, and left if it is against.
    """
    value_x = 0.31
    bar_start = 0.78
    longest_bar = 0.2
    style = {"va": "center", "size": 9, **literal()}
    title = f"{factors_title(facts)}, and what each points to"
    ax.set_title(_wrap(title, width=85, max_lines=1), loc="left", size=11, **literal())
    ax.set(xlim=(0, 1), ylim=(len(facts.factors) - 0.5, -0.5))
    ax.set_axis_off()
    ax.axvline(bar_start, color="0.5", lw=0.8)
    for y, factor in enumerate(facts.factors):
        ax.axhline(y - 0.5, color="0.88", lw=0.8)
        ax.text(0, y, _wrap(factor.shown_feature, width=30, max_lines=2), **style)
        ax.text(value_x, y, _wrap(value_of(factor), width=28, max_lines=2), **style)
        label = _wrap(points_to(facts, factor), width=20, max_lines=2)
        # The label goes on the side of the line that its bar leaves free.
        if factor.weight > 0:
            ax.text(bar_start - 0.01, y, label, ha="right", **style)
        else:
            ax.text(bar_start + 0.01, y, label, ha="left", **style)
        length = longest_bar * factor.weight / max(abs(f.weight) for f in facts.factors)
        colour = "#3d6ea5" if length > 0 else "#b4500f"  # blue or orange
        ax.barh(y, length, height=0.4, left=bar_start, color=colour)


def _draw_banner(ax: Axes, facts: Facts) -> None:
    """Draw the heading in a box: green for an answer, or orange and dashed for review."""
    ax.set(xticks=[], yticks=[], facecolor="#dcefe2" if facts.accepted else "#fbe5d2")
    for spine in ax.spines.values():
        spine.set(linestyle="-" if facts.accepted else "--", linewidth=1.5)
    text = _wrap(heading(facts), width=60, max_lines=1)
    ax.text(0.5, 0.5, text, ha="center", va="center", size=15, **literal())


def _draw_scale(ax: Axes, facts: Facts, scores: np.ndarray) -> None:
    """Draw the row's confidence and the threshold, on a histogram of calibration `scores`.

    The axis leaves out the highest 1% of the scores, which could squeeze the rest. An
    infinite confidence or threshold is drawn at its edge.
    """
    scores = scores[np.isfinite(scores)]
    marks = [x for x in (facts.confidence, facts.threshold) if np.isfinite(x)]
    score_range = np.quantile(scores, [0, 0.99]) if len(scores) else [0, 1]
    extent = [*marks, *score_range]  # all that the axis must show
    margin = 0.03 * (np.ptp(extent) or 1)
    low = min(extent) - margin
    high = max(extent) + margin
    ax.hist(scores, bins=40, range=(low, high), color="0.78", label="calibration rows")
    if not np.isnan(facts.threshold):
        edge = np.clip(facts.threshold, low, high)
        ax.axvspan(
            low, edge, fill=False, hatch="//", ec="0.55", lw=0, label="sent to review"
        )
        ax.axvline(edge, color="k", ls="--", label=f"threshold: {facts.threshold:.3g}")
    ax.axvline(
        np.clip(facts.confidence, low, high),
        color="#1f4e8c",
        lw=3,
        label=f"this row: {facts.confidence:.3g}",
    )
    label = f"Confidence: {facts.meaning}" if facts.meaning else "Confidence"
    ax.set(xlim=(low, high), yticks=[], xlabel=label)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)


def _table_rows(facts: Facts) -> list[tuple[list[str], float]]:
    """Return, for each change, its cells (column, from, to) and its share of the distance.

    Changes beyond `_MAX_CHANGES` are summed up in one last row.
    """
    rows = [
        (
            [
                _wrap(c.shown_feature, 30),
                _wrap(c.shown_value),
                _wrap(c.shown_counterfactual),
            ],
            c.share,
        )
        for c in facts.shown_changes[:_MAX_CHANGES]
    ]
    rest = facts.shown_changes[_MAX_CHANGES:]
    if rest:
        rows.append(([f"{len(rest)} more columns", "", ""], sum(c.share for c in rest)))
    return rows


def _draw_changes(
    ax: Axes, facts: Facts, rows: list[tuple[list[str], float]], heights: list[float]
) -> None:
    """Draw the table of changes, with a bar for each one's share of the distance.

    Each of `rows` has the texts of three cells, and that share. The y axis runs downwards
    in lines of text, and `heights` has the height of each row in that unit.
    """
    these = "this change" if len(rows) == 1 else "these changes"
    title = f"{model_says(facts)}. It {outcome_of_change(facts)} with {these}"
    style = {"va": "center", "size": 9, **literal()}
    wrapped_title = _wrap(f"{title} (not advice)", width=85, max_lines=2)
    ax.set_title(wrapped_title, loc="left", size=11, **literal())
    ax.set(xlim=(0, 1), ylim=(sum(heights) + _HEADER_LINES, 0))
    cell_starts = (0, 0.31, 0.56)
    bar_start = 0.81
    full_bar = 0.13  # the length for a share of 100%
    headers = "Column", "From", "To", "Part of the change"
    for x, header in zip((*cell_starts, bar_start), headers, strict=True):
        ax.text(x, _HEADER_LINES / 2, header, color="0.35", **style)
    tops = _HEADER_LINES + np.cumsum(heights) - heights
    for (cells, share), top, height in zip(rows, tops, heights, strict=True):
        middle = top + height / 2
        ax.axhline(top, color="0.88", lw=0.8)
        for x, text in zip(cell_starts, cells, strict=True):
            ax.text(x, middle, text, **style)
        length = full_bar * share
        ax.barh(middle, length, height=0.7, left=bar_start, color="#3d6ea5")
        ax.text(bar_start + length + 0.005, middle, f"{share:.0%}", **style)


def _wrap(text: str, width: int = 24, max_lines: int = 3) -> str:
    """Break text into at most `max_lines` lines, and end it with "…" if it is cut short.

    `width` is in Latin characters. A wide one, as in Chinese, counts as 1.7 of those.
    """
    n_wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    mean_char_width = 1 + 0.7 * n_wide / max(len(text), 1)
    lines = textwrap.wrap(text, round(width / mean_char_width))
    return "\n".join(lines[:max_lines]) + ("…" if len(lines) > max_lines else "")
