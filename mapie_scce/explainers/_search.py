"""What the rest of the library may ask of a fitted explainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._reference import Batch, Constraints, Reference
from .._student import Student
from .._table import Chunking
from ..distances import LatentSpace
from ._bisection import Bisection
from ._result import Found


@dataclass(frozen=True, eq=False)
class Search:
    """An explainer's capabilities. Those that it lacks are None."""

    reference: Reference
    find: Callable[[Batch], Found]
    describe_failures: Callable[[np.ndarray, Any], str]  # given each row's error, or None
    budget: int  # queries per row
    chunking: Chunking
    constraints: Constraints  # as the user gave them
    is_overridden: bool  # a subclass's `generate` decides what is found
    # The search of `find`, to be run step by step and stopped early.
    start: Callable[[Batch], Bisection] | None = None
    student: Student | None = None
    latent_space: LatentSpace | None = None
