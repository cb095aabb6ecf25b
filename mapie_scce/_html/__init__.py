"""The templates of our pages."""

from ._rendering import deliver, render

__all__ = ["deliver", "render"]
