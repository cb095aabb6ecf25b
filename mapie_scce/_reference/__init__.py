"""A model, its labelled reference rows, and the changes that a search may make."""

from ._batch import ANY_OTHER, Batch
from ._domain import Domain, snap
from ._replay import Replay
from ._rows import Reference, report_unstable

__all__ = ["ANY_OTHER", "Batch", "Domain", "Reference", "Replay", "report_unstable", "snap"]
