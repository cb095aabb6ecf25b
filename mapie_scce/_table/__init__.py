"""The only code that knows table types and dtypes."""

from ._chunks import Chunking, map_chunks
from ._columns import has_many_values
from ._containers import (
    as_given,
    as_table,
    column_values,
    columns_of,
    container_of,
    count_rows,
    index_of,
    indexed_as,
    is_sparse,
    names_of,
    output_table,
    refuse_sparse,
    replace_column,
    shielded,
    take_rows,
    with_column,
    with_index,
)
from ._encoded import Encoded, blanked, conform, differs, table_from_codes
from ._features import Features, spread
from ._hashing import digest_rows, has_object_columns, hash_rows, mix, quick_hash, uniform
from ._plain import (
    as_key,
    cell_texts,
    filter_categories,
    from_json,
    from_lines,
    in_container,
    layout_of,
    pack_table,
    to_json,
    to_lines,
    unpack_table,
)
from ._profile import Profile, profile_of, sample_rows
from ._reading import (
    read_for_model,
    read_table,
    unseen_categories,
    with_shifted_codes,
    without_unseen,
)
from ._schema import Schema, protecting
from ._words import WORD, texts_of
