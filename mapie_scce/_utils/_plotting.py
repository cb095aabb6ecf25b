"""Users' text in figures: never read as mathematics, and drawn in any script."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# matplotlib's own font lacks most of Asia's scripts. These ship with common systems.
_WIDE_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
    "Arial Unicode MS",
)


def literal() -> dict[str, Any]:
    """Return the text properties under which any string is drawn as it is."""
    from matplotlib import font_manager, rcParams  # slow to import, and seldom needed

    installed = set(font_manager.get_font_names())
    families = [*rcParams["font.family"], *(f for f in _WIDE_FONTS if f in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def add_legend(ax: "Axes", handles: list[Any], **options: Any) -> None:
    """Add a legend that shows users' text as it is."""
    # Labels are set afterwards, because legend hides those that start with "_".
    legend = ax.legend(handles, [" "] * len(handles), **options)
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **literal())
