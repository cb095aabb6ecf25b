"""Find each row's cheapest change in few queries: the student proposes, the model confirms.

A move flips the label once its gain passes the row's margin. The student knows both only
roughly, so each reply narrows a belief about them, and the next question follows from that.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import special

# The costs at which a move is tried: its rungs. The last is the end of a number's range.
LADDER = np.append(0.7 * 2 ** (np.arange(-10, 1) / 2), 1)
# Costs of one grade count as equal, and then the first column wins. Finer grades would let
# the student's errors, and so its seed, pick the column.
_GRADES = np.searchsorted([0.13, 0.36, 0.71], LADDER)
_NO_FLIP = 8  # the grade of a row that has none yet
# What a reply can be worth, in grades: an earlier column, and a lower rung of one move.
_EARLIER = 0.6
_LOWER = 0.06
_WORTH_ASKING = 0.03  # the least worth of a query, times its chance of a flip
_MAX_QUERIES = 20

_MARGINS = np.linspace(-2.5, 2.5, 9)  # the logs of a true margin over the student's
_LEAST_MARGIN = 0.05
_LEAST_GAIN = 0.08  # per cost, since the student may have missed an effect
_SHARPNESS = 3  # the log-odds of a flip, per log of a gain over the margin


def cheapest_flips(
    leads: np.ndarray,
    gains: np.ndarray,
    keys: np.ndarray,
    places: np.ndarray,
    flips: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Return the rows that have a flip, its move, a rung that falls short, and its rung.

    `gains` and `keys` are by row, move and rung, and `places` are the moves' columns.
    `flips` asks the model about rows, moves and rungs. The rung -1 is no change.
    """
    is_new = np.diff(keys, prepend=np.uint64(0)) != 0
    chances = _chances(leads, gains, np.maximum.accumulate(is_new * LADDER, axis=2))
    rows = np.arange(len(leads))
    rungs = np.arange(len(LADDER))
    end = len(LADDER) - 1
    short = np.full(places.shape, -1)
    enough = np.full(places.shape, end + 1)
    holds_at_end = np.zeros(places.shape, bool)
    places = places / (places.max() + 1)
    for n_asked in itertools.count():
        grades = np.append(_GRADES, np.inf)[enough]
        best = np.argmin(grades + places + 1e-9 * enough, axis=1)
        at = rows, best
        better = np.minimum(grades[at], _NO_FLIP)[:, None, None] - _GRADES
        is_better = better + (places[at][:, None] - places)[..., None] > 0
        worth = is_better * (better + _EARLIER)
        is_found = enough[at] <= end
        worth[is_found, best[is_found]] = _LOWER * (enough[at][is_found, None] - rungs)
        worth *= is_new * _chances_now(chances, short, enough)
        move, rung = np.divmod(worth.reshape(len(rows), -1).argmax(axis=1), len(rungs))
        asks = worth[rows, move, rung] > np.where(is_found, _WORTH_ASKING, 1e-3)
        asks &= n_asked < _MAX_QUERIES
        # A flip that is gone at the end of the range was one of a tree's bumps.
        checks = ~asks & is_found & ~holds_at_end[at]
        move = np.where(checks, best, move)
        rung = np.where(checks, end, rung)
        asks = asks | checks
        if not asks.any():
            break
        at = (rows[asks], move[asks])
        rung = rung[asks]
        flipped = flips(*at, rung)
        holds_at_end[at] |= rung == end
        short[at] = np.where(flipped, short[at], rung)
        enough[at] = np.where(flipped, np.minimum(enough[at], rung), enough[at])
        enough[short == end] = end + 1
    return rows[is_found], best[is_found], short[at][is_found], enough[at][is_found]


def _chances(leads: np.ndarray, gains: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the chance of a flip, by row, move, rung and margin. Two rungs add 1 and 0."""
    gains = np.maximum.accumulate((gains + leads[:, None, None]).clip(0), axis=2)
    margins = (np.logaddexp(0, 20 * leads) / 20 + _LEAST_MARGIN)[:, None, None]
    with np.errstate(divide="ignore"):
        logs = np.log((gains + _LEAST_GAIN * costs) / margins * (costs > 0))
    chances = 0.98 * special.expit(_SHARPNESS * (logs[..., None] - _MARGINS))
    ends = np.ones_like(chances[:, :, :1])
    return np.concatenate([chances, ends, 0 * ends], axis=2)


def _chances_now(chances: np.ndarray, short: np.ndarray, enough: np.ndarray) -> np.ndarray:
    """Return the chance of a flip at each open rung, given the replies so far."""
    low, high = (
        np.take_along_axis(chances, r[..., None, None], 2) for r in (short, enough)
    )
    likelihoods = np.maximum(high - low, 1e-12)
    belief = special.softmax(np.log(likelihoods).sum(axis=(1, 2)) - _MARGINS**2 / 2, axis=1)
    by_margin = (chances[:, :, :-2] - low) / likelihoods
    rungs = np.arange(len(LADDER))
    is_open = (short[..., None] < rungs) & (rungs < enough[..., None])
    return is_open * np.einsum("rmkz,rz->rmk", by_margin, belief)
