"""Which rows of a batch go to a person, and in what order."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_scalar

from .._utils import warn
from ._assessment import Assessment
from ._decisions import causes_of
from ._groups import members
from ._ranks import Ranks


def check_queue_size(capacity: int | None, spot_checks: int) -> None:
    check_scalar(spot_checks, "spot_checks", Integral, min_val=0)
    if capacity is not None:
        check_scalar(capacity, "capacity", Integral, min_val=0)
        if spot_checks > capacity:
            raise ValueError(
                f"spot_checks={spot_checks} exceeds capacity={capacity}, which includes "
                "them. Lower the first, or raise the second."
            )


def order_by_urgency(
    ranks: Ranks, groups: np.ndarray | None, novel: np.ndarray
) -> np.ndarray:
    """Put novel rows first, and the others by their rank within their group."""
    order = ranks.order()
    shares = np.zeros(len(order))
    for _, own in [] if groups is None else members(groups[order]):
        shares[own] = (np.arange(len(own)) + 0.5) / len(own)
    return order[np.lexsort([shares, ~novel[order]])]


def fill_capacity(
    columns: dict[str, np.ndarray], order: np.ndarray, size: int, rows: Assessment
) -> None:
    """Change the decisions so that the first `size` rows of `order` are rejected."""
    accepted = np.ones(len(order), dtype=bool)
    accepted[order[:size]] = False
    novel = columns["cause"] == "novel"
    if np.any(novel & accepted):
        warn(
            f"{np.sum(novel & accepted)} novel rows get an answer, because {novel.sum()} "
            f"are novel and the queue has room for {size}. Check the table, or raise "
            "capacity."
        )
    causes = causes_of(rows, accepted, novel & ~accepted)
    causes[columns["accepted"] & (causes == "ambiguous")] = "capacity"
    columns.update(accepted=accepted, cause=causes)
