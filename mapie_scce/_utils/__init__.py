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
from ._checks import check_option, check_scores, check_share, import_extra, warn
from ._estimator import atomic, draw_seed, overrides, seed_unseeded
from ._labels import (
    any_of_type,
    as_series,
    batch_name,
    check_batch,
    check_spelling,
    class_positions,
    common_start,
    fill_gaps,
    find_errors,
    fold_text,
    read_costs,
    read_labels,
    sorted_labels,
    typed_like,
    unknown_label,
    warn_if_reordered,
)
from ._plotting import add_legend, literal
from ._types import (
    Array,
    BatchName,
    Cell,
    ColumnNames,
    ColumnOrFunction,
    ColumnWords,
    Device,
    DType,
    FilePath,
    Folds,
    Label,
    Linked,
    Model,
    PageDetails,
    Seed,
    Table,
)
