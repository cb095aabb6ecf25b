"""Seeds, checks, warnings and other small tools."""

from ._arrays import (
    copy_to_device,
    least_per_group,
    match_device,
    on_device,
    on_grid,
    positions_within_groups,
    to_numpy,
)
from ._checks import check_option, check_scores, check_share
from ._estimator import Estimator, atomic, overrides
from ._labels import (
    common_start,
    fill_gaps,
    read_labels,
    sorted_labels,
    typed_like,
    warn_if_reordered,
)
from ._messages import import_extra, warn
from ._plotting import add_legend, literal
from ._seeds import draw_seed, seed_unseeded

__all__ = [
    "Estimator",
    "add_legend",
    "atomic",
    "check_option",
    "check_scores",
    "check_share",
    "common_start",
    "copy_to_device",
    "draw_seed",
    "fill_gaps",
    "import_extra",
    "least_per_group",
    "literal",
    "match_device",
    "on_device",
    "on_grid",
    "overrides",
    "positions_within_groups",
    "read_labels",
    "seed_unseeded",
    "sorted_labels",
    "to_numpy",
    "typed_like",
    "warn",
    "warn_if_reordered",
]
