"""Names for the kinds of value that no single class describes."""

import datetime
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

# A pandas or polars DataFrame, a 2-D array, or where allowed a sparse matrix.
Table: TypeAlias = Any
# A numpy array, or a torch tensor where the search runs on a device.
Array: TypeAlias = Any
# A torch device or its name. None means numpy.
Device: TypeAlias = Any
# A numpy or pandas dtype.
DType: TypeAlias = Any
# A user's model: a scikit-learn estimator, a function, a torch module, or any object
# with `predict`.
Model: TypeAlias = Any
# A class, as the model or the user names it.
Label: TypeAlias = Any
# The value in one cell of a table.
Cell: TypeAlias = Any
# A number of folds, a scikit-learn splitter, or an iterable of splits.
Folds: TypeAlias = Any

Seed: TypeAlias = int | np.random.RandomState | None
BatchName: TypeAlias = str | datetime.date | np.datetime64
FilePath: TypeAlias = str | os.PathLike[str]
# A column's name, or a function from a table to a value per row.
ColumnOrFunction: TypeAlias = Hashable | Callable[..., Any]
# The words that people use for columns.
ColumnWords: TypeAlias = Mapping[Hashable, str] | None
ColumnNames: TypeAlias = Iterable[Hashable] | None
# "auto", None, or groups of columns that change together.
Linked: TypeAlias = str | Iterable[Iterable[Hashable]] | None
# What a page concerns.
PageDetails: TypeAlias = Mapping[str, object] | str | None
