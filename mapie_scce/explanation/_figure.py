"""The figure of one explanation: heading, confidence, changes and factors."""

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
_LINE_INCHES = 0.19


def draw(facts: Facts, calibration_scores: np.ndarray, fig: FigureBase | None) -> Any:
    rows = _table_rows(facts)
    lines = [max(cell.count("\n") + 1 for cell in cells) + 0.5 for cells, _ in rows]
    heights = [0.6, 1.5, _LINE_INCHES * (sum(lines) + 1.5 if rows else 5)]
    if facts.factors:
        heights.append(_LINE_INCHES * (2.2 * len(facts.factors) + 1.5))
    if fig is None:
        fig = plt.figure(
            figsize=(9, sum(heights) + 0.5 * len(heights)), layout="constrained"
        )
    spacing = {} if fig.figure.get_constrained_layout() else {"hspace": 0.7}
    banner, scale, table, *factors = fig.subplots(
        len(heights), height_ratios=heights, gridspec_kw=spacing
    )
    _draw_banner(banner, facts)
    _draw_scale(scale, facts, calibration_scores)
    table.set_axis_off()
    if rows:
        _draw_changes(table, facts, rows, lines)
    else:
        table.text(0, 1, _wrap(describe(facts), 95, 5), va="top", **literal())
    if factors:
        _draw_factors(factors[0], facts)
    return fig


def _draw_factors(ax: Axes, facts: Facts) -> None:
    style = {"va": "center", "size": 9, **literal()}
    title = f"{factors_title(facts)}, and what each points to"
    ax.set_title(_wrap(title, 85, 1), loc="left", size=11, **literal())
    ax.set(xlim=(0, 1), ylim=(len(facts.factors) - 0.5, -0.5))
    ax.set_axis_off()
    ax.axvline(0.78, color="0.5", lw=0.8)
    for y, factor in enumerate(facts.factors):
        ax.axhline(y - 0.5, color="0.88", lw=0.8)
        ax.text(0, y, _wrap(factor.shown_feature, 30, 2), **style)
        ax.text(0.31, y, _wrap(value_of(factor), 28, 2), **style)
        side = -1 if factor.weight > 0 else 1  # the label stands across from its bar
        label = _wrap(points_to(facts, factor), 20, 2)
        ax.text(0.78 + 0.01 * side, y, label, ha="left" if side > 0 else "right", **style)
        length = 0.2 * factor.weight / max(abs(f.weight) for f in facts.factors)
        ax.barh(
            y, length, height=0.4, left=0.78, color="#3d6ea5" if length > 0 else "#b4500f"
        )


def _draw_banner(ax: Axes, facts: Facts) -> None:
    ax.set(xticks=[], yticks=[], facecolor="#dcefe2" if facts.accepted else "#fbe5d2")
    for spine in ax.spines.values():
        spine.set(linestyle="-" if facts.accepted else "--", linewidth=1.5)
    text = _wrap(heading(facts), 60, 1)
    ax.text(0.5, 0.5, text, ha="center", va="center", size=15, **literal())


def _draw_scale(ax: Axes, facts: Facts, scores: np.ndarray) -> None:
    scores = scores[np.isfinite(scores)]
    marks = [x for x in (facts.confidence, facts.threshold) if np.isfinite(x)]
    extent = [*marks, *(np.quantile(scores, [0, 0.99]) if len(scores) else [0, 1])]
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
    """Return the cells of each change, and its share."""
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
    ax: Axes, facts: Facts, rows: list[tuple[list[str], float]], lines: list[float]
) -> None:
    these = "this change" if len(rows) == 1 else "these changes"
    title = f"{model_says(facts)}. It {outcome_of_change(facts)} with {these}"
    style = {"va": "center", "size": 9, **literal()}
    ax.set_title(_wrap(f"{title} (not advice)", 85, 2), loc="left", size=11, **literal())
    ax.set(xlim=(0, 1), ylim=(sum(lines) + 1.5, 0))
    starts = (0, 0.31, 0.56, 0.81)
    titles = "Column", "From", "To", "Part of the change"
    for x, title in zip(starts, titles, strict=True):
        ax.text(x, 0.75, title, color="0.35", **style)
    tops = 1.5 + np.cumsum(lines) - lines
    for (cells, share), top, height in zip(rows, tops, lines, strict=True):
        middle = top + height / 2
        ax.axhline(top, color="0.88", lw=0.8)
        for x, cell in zip(starts, cells, strict=False):
            ax.text(x, middle, cell, **style)
        ax.barh(middle, 0.13 * share, height=0.7, left=starts[3], color="#3d6ea5")
        ax.text(starts[3] + 0.13 * share + 0.005, middle, f"{share:.0%}", **style)


def _wrap(text: str, width: int = 24, max_lines: int = 3) -> str:
    """Break text into lines, allowing for wide scripts."""
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    width = round(width / (1 + 0.7 * wide / max(len(text), 1)))
    lines = textwrap.wrap(text, width)
    return "\n".join(lines[:max_lines]) + ("…" if len(lines) > max_lines else "")
