"""Helpers for numpy arrays, and for tensors on the device that a search runs on."""

import copy
from typing import TypeVar

import numpy as np
from array_api_compat import array_namespace, device

from ._checks import import_extra
from ._types import Array, Device

Holder = TypeVar("Holder")


def on_device(values: np.ndarray, name: Device) -> Array:
    """Return a torch tensor on the named device, or the array itself for None."""
    if name is None:
        return values
    return import_extra("torch", "torch").tensor(values, device=name)


def match_device(values: Array, other: Array) -> Array:
    """Return a numpy array as a tensor on `other`'s device, if `other` is a tensor."""
    if isinstance(other, np.ndarray):
        return values
    return array_namespace(other).asarray(values, device=device(other), copy=True)


def to_numpy(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def on_grid(values: Array, bits: int) -> Array:
    """Round to multiples of 2**-bits.

    Sums and matrix products of such numbers have no rounding error, as long as they fit in
    a float's precision. So they do not depend on the order of addition, which varies with
    the size of the batch and with the device.
    """
    rounded = array_namespace(values).round(values * 2.0**bits)
    rounded *= 2.0**-bits
    return rounded


def copy_to_device(holder: Holder, other: Array) -> Holder:
    """Return a copy of an object with its arrays on the device of `other`."""
    twin = copy.copy(holder)
    for name, value in vars(holder).items():
        if isinstance(value, np.ndarray):
            setattr(twin, name, match_device(value, other))
    return twin


def positions_within_groups(groups: Array) -> Array:
    """Number the members of each group from 0, so [4, 4, 7, 7, 7] gives [0, 1, 0, 1, 2].

    `groups` must be in ascending order.
    """
    positions = match_device(np.arange(groups.shape[0]), groups)
    # Searching a sorted array for its own items gives the first position of each.
    group_starts = array_namespace(groups).searchsorted(groups, groups)
    return positions - group_starts


def least_per_group(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest values of each group.

    `values` and `groups` have shape (n,). The result is sorted by group, and then by value.
    """
    order = np.lexsort([values, groups])  # the last key is the primary one
    rank_in_group = positions_within_groups(groups[order])
    return order[rank_in_group < count]
