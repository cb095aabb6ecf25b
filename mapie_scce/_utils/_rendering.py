"""Keep users' text as text: escaped in pages, and never read as mathematics in figures."""

import base64
import datetime
import functools
import hashlib
import io
import sys
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

from ._files import write_whole
from ._types import FilePath, PageDetails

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


def render(
    template: str,
    *,
    title: str,
    details: PageDetails,
    facts: Mapping[str, str] | None = None,
    script: str = "",
    more_style: str = "",
    **values: Any,
) -> str:
    """Return a whole HTML page, made from a template in `_html/` and its `values`.

    `script` and `more_style` name files in that folder, which are put inline. The page's
    content security policy allows only that style and script. Our `facts` and the user's
    `details` are listed as what the page is about.
    """
    if not isinstance(details, Mapping | str | None):
        raise TypeError(
            f"details must be a dict of names and values, or text; got {details!r}."
        )
    style = _read("style.css") + (_read(more_style) if more_style else "")
    script_code = _read(script) if script else ""
    policy = (
        f"default-src 'none'; img-src data:; style-src {_policy_source(style)}; "
        f"script-src {_policy_source(script_code)}; base-uri 'none'; form-action 'none'"
    )
    stamp = (
        f"{datetime.date.today()}, by mapie_scce {sys.modules['mapie_scce'].__version__}"
    )
    if isinstance(details, str):
        details = {"About": details}
    about = {**(facts or {}), **(details or {})}  # the user's entries replace ours
    page = {"title": title, "details": [*about.items(), ("Made", stamp)], "policy": policy}
    return _fill(
        template, standalone=True, style=style, script=script_code, **page, **values
    )


def render_fragment(template: str, **values: Any) -> str:
    """Return a part of a page, without script, for a notebook."""
    return _fill(template, standalone=False, style=_read("style.css"), **values)


def deliver(page: str, path: FilePath | None) -> str | None:
    """Write the page to `path`, or return it if there is none."""
    if path is None:
        return page
    write_whole(path, page.encode("utf-8", "xmlcharrefreplace"))
    return None


def _fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def _read(name: str) -> str:
    return resources.files("mapie_scce").joinpath(f"_html/{name}").read_text("utf-8")


def _policy_source(code: str) -> str:
    """Return the hash by which a content security policy allows this code."""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return f"'sha256-{digest}'" if code else "'none'"


@functools.cache
def _environment() -> Any:
    """Return the Jinja environment, which escapes every value that it puts in a page."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mapie_scce", "_html"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    # `x == x` is False only for NaN.
    environment.filters["percent"] = lambda x: f"{x:.1%}" if x == x else "n/a"
    environment.filters["number"] = lambda x: f"{x:.3g}" if x == x else "n/a"
    environment.filters["thousands"] = lambda x: f"{int(x):,}"
    return environment


def new_figure() -> Any:
    """Return a matplotlib figure that is small enough to stay legible on a phone."""
    from matplotlib.figure import Figure

    return Figure(figsize=(4.8, 3.2), layout="constrained")


def to_image(figure: Any) -> str:
    """Return a figure as a data URL."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=170)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def literal() -> dict[str, Any]:
    """Return matplotlib text properties under which any string is drawn as it is.

    They stop "$" from starting a formula, and add the installed fonts for Asian scripts.
    """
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
