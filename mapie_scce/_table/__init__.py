"""The only code that knows table types and dtypes."""

from ._chunks import Chunking, map_chunks
from ._containers import (
    Table,
    as_table,
    column_values,
    count_rows,
    index_of,
    indexed_as,
    is_sparse,
    output_table,
    refuse_sparse,
    shielded,
    take_rows,
    with_column,
    with_index,
)
from ._digests import digest_rows
from ._encoded import Encoded, conform, differs, table_from_codes
from ._features import Features, spread
from ._hashing import hash_rows, mix, quick_hash, uniform
from ._profile import N_COMMON, Profile, profile_of, sample_rows
from ._reading import read_table
from ._schema import Schema
from ._unseen import unseen_categories, with_shifted_codes, without_unseen

__all__ = [
    "N_COMMON",
    "Chunking",
    "Encoded",
    "Features",
    "Profile",
    "Schema",
    "Table",
    "as_table",
    "column_values",
    "conform",
    "count_rows",
    "differs",
    "digest_rows",
    "hash_rows",
    "index_of",
    "indexed_as",
    "is_sparse",
    "map_chunks",
    "mix",
    "output_table",
    "profile_of",
    "quick_hash",
    "read_table",
    "refuse_sparse",
    "sample_rows",
    "shielded",
    "spread",
    "table_from_codes",
    "take_rows",
    "uniform",
    "unseen_categories",
    "with_column",
    "with_index",
    "with_shifted_codes",
    "without_unseen",
]
