"""Convert polars columns to and from pandas without needing pyarrow."""

import io
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import Table


def to_pandas(column: Any) -> pd.Series:
    """Return a polars Series as a pandas one. Integers with nulls stay integers."""
    if str(column.dtype).endswith("Int128"):  # numpy has no such type
        import polars as pl

        narrow = column.cast(pl.Int64, strict=False)  # what overflows becomes null
        if narrow.null_count() > column.null_count():
            raise ValueError(
                f"Column {column.name!r} holds integers beyond 64 bits. Cast it to Float64 "
                "or String."
            )
        column = narrow
    dtype = column.dtype
    if dtype.is_integer() and column.has_nulls():
        values = column.fill_null(0).to_numpy()
        missing = column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, missing))
    values = column.to_numpy()
    zone = getattr(dtype, "time_zone", None)
    if zone:
        return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone)
    return pd.Series(values, dtype=object if values.dtype == object else None)


def from_pandas(name: str, column: pd.Series) -> Any:
    """Return a pandas Series as a polars one, with null for every missing value."""
    import polars as pl

    missing = column.isna().to_numpy()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        naive = from_pandas(name, column.dt.tz_convert(None))
        return naive.dt.replace_time_zone("UTC").dt.convert_time_zone(str(column.dt.tz))
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        values = column.to_numpy()
        # polars has no times in units of seconds.
        if values.dtype.kind in "mM":
            unit, _ = np.datetime_data(values.dtype)
            if unit == "s":
                values = values.astype(f"{values.dtype.kind}8[ms]")
        return pl.Series(name, values, nan_to_null=True)
    values = np.where(missing, np.array(None), column.to_numpy(dtype=object))
    return pl.Series(name, values.tolist(), strict=False)


def frame(columns: Mapping[Any, Any]) -> Any:
    """Return a polars DataFrame of these columns, with their names as text."""
    import polars as pl

    return pl.DataFrame(
        [from_pandas(str(name), pd.Series(values)) for name, values in columns.items()]
    )


def save_dtypes(X: Table, unlisted: Collection[Hashable] = ()) -> bytes:
    """Return X's dtypes as an empty Arrow file, which outlives polars releases.

    An `Enum` among the `unlisted` columns loses its list of values, so that private values
    are not saved.
    """
    import polars as pl

    dtypes = {
        name: pl.Enum([]) if name in unlisted and isinstance(dtype, pl.Enum) else dtype
        for name, dtype in X.schema.items()
    }
    return pl.DataFrame(schema=dtypes).write_ipc(None).getvalue()


def filter_enums(saved_dtypes: bytes, is_kept: Callable[[Hashable, Any], bool]) -> bytes:
    """Return saved dtypes whose `Enum`s keep only values with `is_kept(name, value)`."""
    import polars as pl

    dtypes = dict(pl.read_ipc(io.BytesIO(saved_dtypes)).schema)
    for name, dtype in dtypes.items():
        if isinstance(dtype, pl.Enum):
            dtypes[name] = pl.Enum([v for v in dtype.categories if is_kept(name, v)])
    return save_dtypes(pl.DataFrame(schema=dtypes))


def restore(
    columns: list[pd.Series], saved_dtypes: bytes, widened: list[bool]
) -> list[Any]:
    """Turn pandas columns into polars ones, with the names and dtypes from `save_dtypes`.

    An `Enum` is extended by the values that it lacks. A column marked in `widened` has
    values that its saved dtype cannot hold, so it is not cast.
    """
    import polars as pl

    restored = []
    dtypes = pl.read_ipc(io.BytesIO(saved_dtypes)).schema.items()
    for column, (name, dtype), is_widened in zip(columns, dtypes, widened, strict=True):
        series = from_pandas(name, column)
        if isinstance(dtype, pl.Enum):
            levels = [*dtype.categories, *series.drop_nulls().unique().sort()]
            dtype = pl.Enum(list(dict.fromkeys(levels)))  # each once, in this order
        restored.append(series if is_widened else series.cast(dtype))
    return restored


def assemble(columns: list[Any], origin: Any, source: np.ndarray) -> Any:
    """Join polars columns into a DataFrame, and restore the NaNs that became null.

    polars tells NaN from null, and the way through pandas makes both null. Row `i` was made
    from row `source[i]` of the DataFrame `origin`, and gets NaN back where that row had it.
    If `origin` is None, the columns are only joined.
    """
    import polars as pl

    for position, column in enumerate(columns):
        original = origin.get_column(column.name) if origin is not None else None
        if original is not None and original.dtype.is_float() and original.is_nan().any():
            source_was_nan = original.is_nan().fill_null(False).gather(source)
            lost_nan = source_was_nan & column.is_null()
            columns[position] = column.scatter(lost_nan.arg_true(), float("nan"))
    return pl.DataFrame(columns)
