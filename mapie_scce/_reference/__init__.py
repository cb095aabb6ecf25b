"""A model, its labelled reference rows, and the changes that a search may make."""

from ._batch import ANY_OTHER, Batch
from ._blind_spots import warn_of_blind_spots
from ._constraints import Constraints, positions_of
from ._discovery import find_identifiers
from ._domain import Domain, snap
from ._links import Link
from ._protection import Protection
from ._replay import ModelCheck, Replay
from ._rows import OneClassError, Reference, label_positions, report_unstable
