"""Find each row's cheapest change in few queries: we propose, and the model confirms.

A *move* changes one column of a row, as far as one of the *rungs* on a ladder of costs. It
*flips* the label if the model then gives another. A row's *margin* is the lead of its label
over the other classes, and a move's *gain* is how much of that lead it takes away. So a
move flips once its gain passes the margin. The student, our imitation of the model, knows
both only roughly. Each reply narrows a belief about them, and the next question follows
from that.

Rungs of similar cost share a *grade*. Among flips of one grade, the best is that whose
column comes first in the table.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

# The costs at which a move is tried: its rungs. The last is the end of a number's range.
LADDER = np.append(0.7 * 2 ** (np.arange(-10, 1) / 2), 1)
_LAST_RUNG = len(LADDER) - 1
_NO_RUNG_FLIPS = _LAST_RUNG + 1  # stands for the rung of a move with no known flip
# Costs of one grade count as equal, and then the first column wins. Finer grades would let
# the student's errors, and so its seed, pick the column.
_GRADES = np.searchsorted([0.13, 0.36, 0.71], LADDER)
_GRADE_WITHOUT_FLIP = 8  # far above any real grade, so that a first flip is worth much
# What a flip is worth, counted in grades:
_WORTH_OF_BETTER_MOVE = 0.6  # beyond the grades that it saves, which may be none
_WORTH_PER_RUNG = 0.06  # that it lowers the best move by
# The least expected worth for which a query is spent:
_LEAST_WORTH_WITH_FLIP = 0.03  # on a row that has a flip already
_LEAST_WORTH_WITHOUT_FLIP = 1e-3  # on any other row
_MAX_QUERIES = 20  # per row, before the last checks

# The values of the student's error z that are considered. It is the log of the factor by
# which a row's true margin exceeds the student's.
_STUDENT_ERRORS = np.linspace(-2.5, 2.5, 9)
_SOFTPLUS_SHARPNESS = 20  # so high that only margins near or below 0 are altered
_EXTRA_MARGIN = 0.05  # added to every margin, so that none is 0
_EXTRA_GAIN_PER_COST = 0.08  # added to every gain, as the student may have missed an effect
_LOG_ODDS_SLOPE = 3  # the log-odds of a flip, per log of the gain over the margin
_MAX_CHANCE = 0.98  # no untried move is quite certain to flip


class _Belief(NamedTuple):
    """What the replies have shown of each move. All arrays are (n_rows, n_moves)."""

    short: np.ndarray  # its highest rung that did not flip the label, or -1
    enough: np.ndarray  # its lowest rung that did, or `_NO_RUNG_FLIPS`
    holds_at_end: np.ndarray  # whether the end of its range has been tried


def cheapest_flips(
    margins: np.ndarray,
    leads_after: np.ndarray,
    keys: np.ndarray,
    table_positions: np.ndarray,
    flips: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Find the cheapest move that flips each row's label.

    Each round asks one question per row: that with the highest chance of a flip, times what
    the flip would save. A row stops when no question is worth its query.

    - `margins`, (n_rows,), is the student's lead for each row's own label.
    - `leads_after`, (n_rows, n_moves, n_rungs), is its lead for the other labels after each
      move. It is positive where the student expects a flip.
    - `keys`, of the same shape, is a hash of each change, or 0 if nothing changes.
    - `table_positions`, (n_rows, n_moves), is where each move's column is in the table.
    - `flips(rows, moves, rungs)` asks the model, and returns a boolean per row.

    Return four arrays, with an entry per row that has a flip: the row's index, its move,
    the highest rung known to fall short or else -1, and the lowest rung known to flip.
    """
    # After rounding, neighbouring rungs can give the same change. Only the first is tried.
    is_new = np.diff(keys, prepend=np.uint64(0)) != 0
    # A repeated rung has the cost of its first copy. One that changes nothing costs 0.
    costs = np.maximum.accumulate(is_new * LADDER, axis=2)
    chances = _prior_chances(margins, leads_after, costs)
    belief = _Belief(
        short=np.full(table_positions.shape, -1),
        enough=np.full(table_positions.shape, _NO_RUNG_FLIPS),
        holds_at_end=np.zeros(table_positions.shape, bool),
    )
    # These are below 1, so that added to a grade they only break ties.
    tie_breaks = table_positions / (table_positions.max() + 1)
    for n_asked in itertools.count():
        may_search = n_asked < _MAX_QUERIES
        rows, moves, rungs = _choose_queries(
            belief, chances, is_new, tie_breaks, may_search
        )
        if not len(rows):
            break
        flipped = flips(rows, moves, rungs)
        _update_belief(belief, rows, moves, rungs, flipped)

    best_move = _best_moves(belief, tie_breaks)
    best_rung = belief.enough[np.arange(len(best_move)), best_move]
    rows = np.flatnonzero(best_rung < _NO_RUNG_FLIPS)
    moves = best_move[rows]
    return rows, moves, belief.short[rows, moves], belief.enough[rows, moves]


def _grades(belief: _Belief) -> np.ndarray:
    """Return the grade of each move's cheapest known flip, or infinity if it has none."""
    grade_by_rung = np.append(_GRADES, np.inf)  # the last is at the index `_NO_RUNG_FLIPS`
    return grade_by_rung[belief.enough]


def _best_moves(belief: _Belief, tie_breaks: np.ndarray) -> np.ndarray:
    """Return each row's best move so far: by grade, then by column, then by rung.

    `tie_breaks` is (n_rows, n_moves). It is below 1, and lower for an earlier column.
    """
    # Each term is too small to outweigh a difference in the term before it.
    return np.argmin(_grades(belief) + tie_breaks + 1e-9 * belief.enough, axis=1)


def _choose_queries(
    belief: _Belief,
    chances: np.ndarray,
    is_new: np.ndarray,
    tie_breaks: np.ndarray,
    may_search: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the rows to ask about next, with a move and a rung for each.

    A row gets the question with the highest expected worth, if that is worth a query.
    `chances` comes from `_prior_chances`, and `is_new` marks the rungs that differ from the
    one below. `tie_breaks` is (n_rows, n_moves), below 1, and lower for an earlier column.
    Without `may_search`, only the last check of each best move is left to ask.
    """
    rows = np.arange(len(tie_breaks))
    rungs = np.arange(len(LADDER))
    best_move = _best_moves(belief, tie_breaks)
    best_rung = belief.enough[rows, best_move]
    has_flip = best_rung < _NO_RUNG_FLIPS

    # What a flip would be worth, by row, move and rung. It beats the best one so far if it
    # has a lower grade, or the same grade and an earlier column.
    best_grade = np.minimum(_grades(belief)[rows, best_move], _GRADE_WITHOUT_FLIP)
    grades_saved = best_grade[:, None, None] - _GRADES
    earlier_by = tie_breaks[rows, best_move][:, None] - tie_breaks
    is_better = grades_saved + earlier_by[..., None] > 0
    worth = is_better * (grades_saved + _WORTH_OF_BETTER_MOVE)
    # The best move itself can still improve a little, by flipping at a lower rung.
    rungs_saved = best_rung[has_flip, None] - rungs
    worth[has_flip, best_move[has_flip]] = _WORTH_PER_RUNG * rungs_saved
    expected_worth = worth * (is_new * _posterior_chances(chances, belief))

    flat_choice = expected_worth.reshape(len(rows), -1).argmax(axis=1)
    chosen_move, chosen_rung = np.divmod(flat_choice, len(rungs))
    least_worth = np.where(has_flip, _LEAST_WORTH_WITH_FLIP, _LEAST_WORTH_WITHOUT_FLIP)
    is_searching = expected_worth[rows, chosen_move, chosen_rung] > least_worth
    is_searching &= may_search

    # Before a row stops, its best move is tried at the end of the range, to see that the
    # flip lasts.
    is_end_tried = belief.holds_at_end[rows, best_move]
    is_checking = ~is_searching & has_flip & ~is_end_tried
    chosen_move = np.where(is_checking, best_move, chosen_move)
    chosen_rung = np.where(is_checking, _LAST_RUNG, chosen_rung)
    is_asked = is_searching | is_checking
    return rows[is_asked], chosen_move[is_asked], chosen_rung[is_asked]


def _update_belief(
    belief: _Belief,
    rows: np.ndarray,
    moves: np.ndarray,
    rungs: np.ndarray,
    flipped: np.ndarray,
) -> None:
    """Note the model's replies, in place. The four arrays have an entry per question."""
    short, enough, is_end_tried = belief
    asked = rows, moves
    is_end_tried[asked] |= rungs == _LAST_RUNG
    short[asked] = np.where(flipped, short[asked], rungs)
    enough[asked] = np.where(flipped, np.minimum(enough[asked], rungs), enough[asked])
    # A flip that is gone at the end of the range was only a bump, such as trees have. It
    # would make a misleading reason, so forget it.
    enough[short == _LAST_RUNG] = _NO_RUNG_FLIPS


def _prior_chances(
    margins: np.ndarray, leads_after: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Return the chance that each move flips the label, before the model is asked.

    The student may misjudge a row's margin by a factor exp(z). So there is a chance for
    each error z in `_STUDENT_ERRORS`:

        chance = _MAX_CHANCE * expit(_LOG_ODDS_SLOPE * (log(gain / margin) - z))

    `margins`, (n_rows,), is the lead of each row's own label. `leads_after` is the lead of
    the other labels after each move. It and `costs` are (n_rows, n_moves, n_rungs). The
    result is (n_rows, n_moves, n_rungs + 2, n_errors), with two sentinel rungs at the end.
    """
    # Before the move, the other labels' lead was -margin. The gain is how far it has risen.
    raw_gains = (leads_after + margins[:, None, None]).clip(min=0)
    # A gain is taken never to fall as the move goes further.
    rising_gains = np.maximum.accumulate(raw_gains, axis=2)
    gains = rising_gains + _EXTRA_GAIN_PER_COST * costs

    # A margin is negative where the student disagrees with the model, and the log needs a
    # positive one. So take its softplus, a smooth max(margin, 0).
    softplus = np.logaddexp(0, _SOFTPLUS_SHARPNESS * margins) / _SOFTPLUS_SHARPNESS
    positive_margins = softplus + _EXTRA_MARGIN

    # A rung that leaves the row as it is cannot flip it. Its ratio is set to 0, whose log
    # is -inf, and that makes its chance 0.
    changes_row = costs > 0
    ratios = gains / positive_margins[:, None, None]
    with np.errstate(divide="ignore"):
        log_ratios = np.log(ratios * changes_row)
    log_odds = _LOG_ODDS_SLOPE * (log_ratios[..., None] - _STUDENT_ERRORS)
    chances = _MAX_CHANCE * special.expit(log_odds)

    # A `_Belief` indexes this array by rung. Append what its two stand-ins for "no such
    # rung" must find: the chance 1 at `_NO_RUNG_FLIPS`, and the chance 0 at -1.
    certain = np.ones_like(chances[:, :, :1])
    impossible = np.zeros_like(certain)
    return np.concatenate([chances, certain, impossible], axis=2)


def _posterior_chances(chances: np.ndarray, belief: _Belief) -> np.ndarray:
    """Return the chance of a flip by row, move and rung, given the replies so far.

    `chances` comes from `_prior_chances`. It holds P(rung), the chance of a flip at or
    below each rung, for each error z of the student. The replies show that a move first
    flips above its rung `short`, and at or below its rung `enough`. So for each z:

        likelihood of the replies = P(enough) - P(short)
        chance at a rung in between = (P(rung) - P(short)) / likelihood

    Those chances are averaged over the posterior of z, whose prior is standard normal. A
    rung that is not in between gets 0, since there is no need to ask about it.
    """
    # A move with no such rung finds a sentinel: 0 for `short`, and 1 for `enough`.
    at_short = np.take_along_axis(chances, belief.short[..., None, None], axis=2)
    at_enough = np.take_along_axis(chances, belief.enough[..., None, None], axis=2)
    likelihoods = np.maximum(at_enough - at_short, 1e-12)
    # All moves of a row share its z, so their likelihoods multiply.
    log_posterior = np.log(likelihoods).sum(axis=(1, 2)) - _STUDENT_ERRORS**2 / 2
    posterior = special.softmax(log_posterior, axis=1)  # (n_rows, n_errors)

    at_real_rungs = chances[:, :, :-2]  # without the two sentinels
    given_error = (at_real_rungs - at_short) / likelihoods
    rungs = np.arange(len(LADDER))
    is_between = (belief.short[..., None] < rungs) & (rungs < belief.enough[..., None])
    return is_between * np.einsum("rmkz,rz->rmk", given_error, posterior)
