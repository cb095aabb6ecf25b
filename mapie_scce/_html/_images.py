"""Figures inside a page."""

import base64
import io
from typing import Any


def new_figure() -> Any:
    """Return one that stays legible on a phone."""
    from matplotlib.figure import Figure

    return Figure(figsize=(4.8, 3.2), layout="constrained")


def to_image(figure: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=170)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
