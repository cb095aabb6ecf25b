"""Find each row's cheapest change in few queries: we propose, and the model confirms.

A *move* changes one column of a row, as far as one of the *rungs* on a ladder of costs. It
*flips* the label, which means that the model gives another, once its gain passes the row's
margin. The student, our imitation of the model, knows both only roughly. So each reply
narrows a belief about them, and the next question follows from that.

Rungs of similar cost share a *grade*. Among flips of one grade, the best is that whose
column comes first in the table. `places`, of shape (n_rows, n_moves), says where that is.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

# The costs at which a move is tried: its rungs. The last is the end of a number's range.
LADDER = np.append(0.7 * 2 ** (np.arange(-10, 1) / 2), 1)
_END = len(LADDER) - 1
# Costs of one grade count as equal, and then the first column wins. Finer grades would let
# the student's errors, and so its seed, pick the column.
_GRADES = np.searchsorted([0.13, 0.36, 0.71], LADDER)
_NO_FLIP = 8  # the grade of a row that has none yet
# What a reply can be worth, in grades: an earlier column, and a lower rung of one move.
_EARLIER = 0.6
_LOWER = 0.06
_WORTH_ASKING = 0.03  # the least worth of a query, times its chance of a flip
_MAX_QUERIES = 20

_ERRORS = np.linspace(-2.5, 2.5, 9)  # the logs of a true margin over the student's
_LEAST_MARGIN = 0.05
_LEAST_GAIN = 0.08  # per cost, since the student may have missed an effect
_SHARPNESS = 3  # the log-odds of a flip, per log of a gain over the margin


class _Belief(NamedTuple):
    """What the replies have shown of each move. All arrays are (n_rows, n_moves)."""

    short: np.ndarray  # its highest rung that did not flip the label, or -1
    enough: np.ndarray  # its lowest rung that did, or `_END + 1`
    holds_at_end: np.ndarray  # whether the end of its range has been tried


def cheapest_flips(
    margins: np.ndarray,
    gains: np.ndarray,
    keys: np.ndarray,
    places: np.ndarray,
    flips: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Find the cheapest move that flips each row's label.

    We take a move with the gain g to flip a row with the margin m with the chance

        expit(_SHARPNESS * (log(g / m) - z)),

    where z is the student's unknown error on that row, with a standard normal prior. Each
    round asks one question per row: that with the highest chance of a flip, times what the
    flip would save. A row stops when no question is worth its query.

    `margins` is (n_rows,). `gains` and `keys` are (n_rows, n_moves, n_rungs). `gains` is
    the student's lead for another label after the move, which is g - m. `keys` is a hash of
    the change, or 0 for no change. `flips(rows, moves, rungs)` asks the model.

    Return four arrays, with an entry per row that has a flip: the row's index, its move,
    the highest rung known to fall short or else -1, and the lowest rung known to flip.
    """
    # After rounding, neighbouring rungs can be the same row. Only the first is tried.
    is_new = np.diff(keys, prepend=np.uint64(0)) != 0
    # A repeated rung has the cost of its first copy, and no change has the cost 0.
    costs = np.maximum.accumulate(is_new * LADDER, axis=2)
    chances = _chances(margins, gains, costs)
    belief = _Belief(
        short=np.full(places.shape, -1),
        enough=np.full(places.shape, _END + 1),
        holds_at_end=np.zeros(places.shape, bool),
    )
    places = places / (places.max() + 1)  # below 1, so that a column only breaks ties
    for n_asked in itertools.count():
        may_search = n_asked < _MAX_QUERIES
        rows, moves, rungs = _choose_queries(belief, chances, is_new, places, may_search)
        if not len(rows):
            break
        _update_belief(belief, rows, moves, rungs, flips(rows, moves, rungs))

    best = _best_moves(belief, places)
    rows = np.flatnonzero(belief.enough[np.arange(len(best)), best] <= _END)
    moves = best[rows]
    return rows, moves, belief.short[rows, moves], belief.enough[rows, moves]


def _grades(belief: _Belief) -> np.ndarray:
    """Return the grade of each move's cheapest known flip, or infinity."""
    # The appended infinity is for `_END + 1`, which marks a move with no known flip.
    return np.append(_GRADES, np.inf)[belief.enough]


def _best_moves(belief: _Belief, places: np.ndarray) -> np.ndarray:
    """Return each row's best move so far: by grade, then by column, then by rung."""
    return np.argmin(_grades(belief) + places + 1e-9 * belief.enough, axis=1)


def _choose_queries(
    belief: _Belief,
    chances: np.ndarray,
    is_new: np.ndarray,
    places: np.ndarray,
    may_search: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the rows to ask about next, with a move and a rung for each.

    A row gets the question with the highest expected saving, if that is worth a query.
    `chances` comes from `_chances`, and `is_new` marks the rungs that differ from the one
    below. Without `may_search`, only the last check of each best move is left to ask.
    """
    rows = np.arange(len(places))
    rungs = np.arange(len(LADDER))
    best = _best_moves(belief, places)
    best_rung = belief.enough[rows, best]
    is_found = best_rung <= _END

    # What a flip would save, by row, move and rung, against the best one so far.
    best_grade = np.minimum(_grades(belief)[rows, best], _NO_FLIP)
    grades_saved = best_grade[:, None, None] - _GRADES
    is_better = grades_saved + (places[rows, best][:, None] - places)[..., None] > 0
    worth = is_better * (grades_saved + _EARLIER)
    # The best move itself can still improve a little, by flipping at a lower rung.
    worth[is_found, best[is_found]] = _LOWER * (best_rung[is_found, None] - rungs)
    worth *= is_new * _chances_now(chances, belief)

    chosen_move, chosen_rung = np.divmod(
        worth.reshape(len(rows), -1).argmax(axis=1), len(rungs)
    )
    is_searching = worth[rows, chosen_move, chosen_rung] > np.where(
        is_found, _WORTH_ASKING, 1e-3
    )
    is_searching &= may_search
    # Before a row stops, its best move is tried at the end of the range, to see that the
    # flip lasts.
    is_checking = ~is_searching & is_found & ~belief.holds_at_end[rows, best]
    chosen_move = np.where(is_checking, best, chosen_move)
    chosen_rung = np.where(is_checking, _END, chosen_rung)
    is_asked = is_searching | is_checking
    return rows[is_asked], chosen_move[is_asked], chosen_rung[is_asked]


def _update_belief(
    belief: _Belief,
    rows: np.ndarray,
    moves: np.ndarray,
    rungs: np.ndarray,
    flipped: np.ndarray,
) -> None:
    """Note the model's replies, in place."""
    short, enough, holds_at_end = belief
    asked = rows, moves
    holds_at_end[asked] |= rungs == _END
    short[asked] = np.where(flipped, short[asked], rungs)
    enough[asked] = np.where(flipped, np.minimum(enough[asked], rungs), enough[asked])
    # A flip that is gone at the end of the range was only a bump, such as trees have. It
    # would make a misleading reason, so forget it.
    enough[short == _END] = _END + 1


def _chances(margins: np.ndarray, gains: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the chance of a flip, for each error of the student in `_ERRORS`.

    The formula is in `cheapest_flips`. `margins` is (n_rows,), and `gains` and `costs` are
    (n_rows, n_moves, n_rungs). The result is (n_rows, n_moves, n_rungs + 2, n_errors).
    """
    # `gains` is another label's lead after the move, and that lead was -margin before it.
    # The progress between the two is taken never to fall as a move goes further.
    progress = np.maximum.accumulate((gains + margins[:, None, None]).clip(0), axis=2)
    # A softplus, since the margin is negative where the student disagrees with the model.
    positive_margins = np.logaddexp(0, 20 * margins) / 20 + _LEAST_MARGIN
    with np.errstate(divide="ignore"):
        ratios = (progress + _LEAST_GAIN * costs) / positive_margins[:, None, None]
        log_ratios = np.log(ratios * (costs > 0))  # so that no change has no chance
    # No untried move is quite certain to flip.
    chances = 0.98 * special.expit(_SHARPNESS * (log_ratios[..., None] - _ERRORS))
    # Append two sentinels: a certain flip, for `_END + 1`, and no change, for -1.
    certain = np.ones_like(chances[:, :, :1])
    return np.concatenate([chances, certain, 0 * certain], axis=2)


def _chances_now(chances: np.ndarray, belief: _Belief) -> np.ndarray:
    """Return the chance of a flip by row, move and rung, given the replies so far.

    Each move's flip lies between its rungs `short` and `enough`. Bayes' rule turns that
    into a posterior over the student's error z, and the chances are averaged over it.
    """
    low = np.take_along_axis(chances, belief.short[..., None, None], 2)
    high = np.take_along_axis(chances, belief.enough[..., None, None], 2)
    likelihoods = np.maximum(high - low, 1e-12)
    log_posterior = np.log(likelihoods).sum(axis=(1, 2)) - _ERRORS**2 / 2
    posterior = special.softmax(log_posterior, axis=1)
    given_error = (chances[:, :, :-2] - low) / likelihoods  # without the two sentinels
    rungs = np.arange(len(LADDER))
    is_open = (belief.short[..., None] < rungs) & (rungs < belief.enough[..., None])
    return is_open * np.einsum("rmkz,rz->rmk", given_error, posterior)
