"""Fill a template. Every value is escaped, so users' text stays text."""

import functools
import os
from pathlib import Path
from typing import Any


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def deliver(page: str, path: str | os.PathLike[str] | None) -> str | None:
    if path is None:
        return page
    Path(path).write_bytes(page.encode("utf-8", "xmlcharrefreplace"))
    return None


@functools.cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mapie_scce", "_html"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda x: f"{x:.1%}" if x == x else "n/a"
    environment.filters["number"] = lambda x: f"{x:.3g}" if x == x else "n/a"
    environment.filters["thousands"] = "{:,}".format
    return environment
