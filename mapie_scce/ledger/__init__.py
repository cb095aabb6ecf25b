"""Keep what was decided, and what came of it."""

from ._batches import StoredBatch
from ._erasing import ERASED
from ._ledger import Ledger, news_of

__all__ = ["Ledger"]
