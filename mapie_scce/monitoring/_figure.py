"""The monitor's figures over time.

`history` is the table of `Monitor.history`, with each batch's `target` review rate and its
error `bound`. The functions that draw a series return its handles for the legend.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._utils._rendering import add_legend, literal

_MAX_ERROR_SERIES = 4  # in the panel of the error: all answers, and single predictions
_LEAST_TOP = 0.02  # so that a panel whose rates are all near 0 still has a sensible scale


def draw(history: pd.DataFrame, fig: FigureBase | None) -> Any:
    """Draw all four panels on `fig`, or on a new figure, and return that figure."""
    fig = plt.figure(figsize=(10, 6.5), layout="constrained") if fig is None else fig
    for panel, ax in zip(PANELS, fig.subplots(2, 2).ravel(), strict=True):
        draw_panel(panel, ax, history)
    return fig


def draw_panel(title: str, ax: Axes, history: pd.DataFrame) -> None:
    """Draw the panel of `PANELS` with this title, with the batches at x = 1, 2 and so on.

    Shade the batches that have an alarm of the panel's kind, and draw a line wherever a new
    classifier took over.
    """
    kind, draw_series = PANELS[title]
    names = history.index
    history = history.set_axis(range(1, len(history) + 1))
    handles = draw_series(ax, history)
    alarmed = [batch for batch, kinds in history["alarms"].items() if kind in kinds]
    alarm_spans = [
        ax.axvspan(
            b - 0.5, b + 0.5, ymax=0.7, color="#f3c9a8", lw=0, zorder=0, label="alarm"
        )
        for b in alarmed
    ]
    digests = history["classifier"]
    # The first batch always differs from the gap that `shift` puts before it, so skip it.
    switches = digests.index[digests != digests.shift()][1:]
    switch_lines = [
        ax.axvline(b - 0.5, ymax=0.7, color="0.7", lw=0.7, zorder=0, label="new classifier")
        for b in switches
    ]
    ax.set_title(title, loc="left")
    # Leave the top third free for the legend. The shading and the lines end below it.
    _, data_top = ax.get_ylim()
    top = max(data_top, _LEAST_TOP)
    ax.set(
        xlabel="Batch",
        xlim=(0.5, max(len(history), 1) + 0.5),
        ylim=(-0.04 * top, 1.5 * top),  # a little below 0, so that points at 0 show whole
    )
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= min(1, 1.5 * top)])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if names.dtype.kind != "i":
        # The batches have names, which are long: show the first, a middle one and the last.
        # 19 characters fit a date and a time. `literal` keeps "$" from being read as math.
        ticks = np.unique(np.linspace(0, len(names) - 1, 3).round().astype(int))
        ax.set_xticks(ticks + 1, [name[:19] for name in names[ticks]], **literal())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["right", "top"]].set_visible(False)
    handles = handles + alarm_spans[:1] + switch_lines[:1]  # one legend entry for each kind
    if handles:
        add_legend(ax, handles, loc="upper left", ncols=2, frameon=False, fontsize=8)


def _line(ax: Axes, values: pd.Series, label: str, style: str = ".-") -> list[Any]:
    """Plot a series, unless all of it is missing."""
    return ax.plot(values.index, values, style, label=label) if values.notna().any() else []


def _promise(ax: Axes, values: pd.Series, label: str) -> list[Any]:
    """Draw each batch's target or limit, as a dashed step line."""
    if values.isna().all():
        return []
    edges = np.arange(len(values) + 1) + 0.5
    return [ax.stairs(values, edges, baseline=None, color="k", ls="--", lw=1, label=label)]


def _review_rate(ax: Axes, history: pd.DataFrame) -> list[Any]:
    handles = _line(ax, history["review_rate"], "measured")
    if not history["review_rate"].equals(history["below_threshold"]):
        handles += _line(
            ax, history["below_threshold"], "by the calibrated threshold", ".:"
        )
    return handles + _promise(ax, history["target"], "target")


def _error(ax: Axes, history: pd.DataFrame) -> list[Any]:
    """Draw the error with its range, beside the expected and overruled shares.

    The error of a single prediction is drawn only for the batches in which that of all
    answers cannot be measured.
    """
    # "error" and each "error[<label>]", if any batch has a range for it.
    names = [
        name[: -len("_low")]
        for name in history
        if name.startswith("error")
        and name.endswith("_low")
        and history[name].notna().any()
    ]
    handles: list[Any] = []
    for name in names[:_MAX_ERROR_SERIES]:
        shown = history if name == "error" else history[history["error_low"].isna()]
        if shown[f"{name}_low"].notna().any():
            prediction = name[len("error[") : -1]
            label = "all answers, 95%" if name == "error" else f"answers {prediction}"
            colour = f"C{len(handles)}"  # the next of matplotlib's default colours
            ends = shown[f"{name}_low"], shown[f"{name}_high"]
            handles.append(ax.vlines(shown.index, *ends, color=colour, label=label))
            ax.plot(shown.index, shown[name], ".", color=colour)
    if not names:
        ax.text(
            0.5, 0.3, "Not measurable: no outcomes", ha="center", transform=ax.transAxes
        )
    handles += _line(ax, history["expected_error"], "expected (an estimate)", "C7:")
    handles += _line(ax, history["overruled"], "overruled by reviewers", "C4x")
    return handles + _promise(ax, history["bound"], "limit")


def _model(ax: Axes, history: pd.DataFrame) -> list[Any]:
    return _line(ax, history["model_changed"], "measured")


def _columns(ax: Axes, history: pd.DataFrame) -> list[Any]:
    return _line(ax, history["largest_shift"], "measured")


# By title: the kind of alarm that the panel shades, and the function that draws its series.
PANELS = {
    "Rows sent to review": ("review_rate", _review_rate),
    "Error among the answers": ("error", _error),
    "Model check: rows whose label changed": ("model", _model),
    "Largest shift of a column": ("column", _columns),
}
