"""Networks that are trained to abstain. Fitting one needs the `torch` extra."""

from .._saving._saved import publish
from ._classifier import SelectionHead, SelectiveNetClassifier

__all__ = ["SelectionHead", "SelectiveNetClassifier"]

publish(__name__)
