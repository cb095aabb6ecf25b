"""The templates, style and script of our pages."""

from ._rendering import deliver, new_figure, render, render_fragment, to_image
