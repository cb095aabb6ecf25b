"""The templates, style and script of our pages."""

from ._images import new_figure, to_image
from ._rendering import deliver, render, render_fragment

__all__ = ["deliver", "new_figure", "render", "render_fragment", "to_image"]
