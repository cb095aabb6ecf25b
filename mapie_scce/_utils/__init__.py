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
from ._estimator import PairedScore, atomic, draw_seed, overrides, seed_unseeded
from ._files import SQLITE_TIMEOUT, when_unlocked, write_whole
from ._labels import (
    any_of_type,
    as_series,
    batch_name,
    check_batch,
    check_same_order,
    check_spelling,
    class_positions,
    common_start,
    fill_gaps,
    find_errors,
    fold_text,
    join_labels,
    read_costs,
    read_labels,
    sorted_labels,
    typed_like,
    unknown_label,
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
