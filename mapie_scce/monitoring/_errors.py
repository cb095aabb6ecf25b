"""The error among the answers, from outcomes that are rarely a fair sample."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from .._calibration._bounds import chance_of_rise, interval
from .._calibration._calibration import Calibration, Promises
from .._utils._checks import warn
from ..explanation._facts import show_value
from ..metrics._errors import ALL, SPOT_CHECKS, UNKNOWN, WRONG, estimate_error
from ._decisions import Decisions

LEVEL = 0.95
# A batch's outcomes are counted in an array of shape (scope, sample, class, outcome).
# The samples are ALL and SPOT_CHECKS, and the outcomes RIGHT, WRONG and UNKNOWN. The last
# class stands for new labels. The scopes are:
ANSWERED = 0  # all answers
PROMISED = 1  # those that the threshold would give too

_RECENT = 10  # batches
_SHARE_OF_LATEST = 0.6  # of the risk of a false alarm, for the latest batch alone
_SHARE_OF_OVERALL = 0.6  # of each test's risk, for all classes together


def count_outcomes(decisions: Decisions, outcomes: np.ndarray) -> np.ndarray:
    """Count one batch's outcomes, by (scope, sample, class, outcome)."""
    answered, size = decisions.columns["accepted"], 3 * (len(decisions.classes) + 1)
    checked = decisions.columns.get("spot_check", False)
    cells = 3 * decisions.labels + outcomes
    counts = [
        np.bincount(cells[scope & sample], minlength=size)
        for scope in (answered, answered & ~decisions.below)
        for sample in (True, checked)
    ]
    return np.array(counts, dtype=np.int32).reshape(2, 2, -1, 3)


def merge_outcomes(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Keep the fuller count of each kind of row, and warn if a known outcome is dropped."""
    if not np.array_equal(old.sum(axis=-1), new.sum(axis=-1)):
        return new  # the same rows, triaged anew
    old, new = (
        np.stack([c[:, ALL] - c[:, SPOT_CHECKS], c[:, SPOT_CHECKS]], 1) for c in (old, new)
    )
    is_behind = (new[..., UNKNOWN] > old[..., UNKNOWN])[..., None]
    merged = np.where(is_behind, old, new)
    merged[:, ALL] += merged[:, SPOT_CHECKS]
    if np.any(new[..., :UNKNOWN] * is_behind):
        warn(
            "More of these outcomes were known last time, so those were kept and the new "
            "ones ignored. Pass all of the batch's known outcomes together."
        )
    return merged


def measurable(batches: np.ndarray) -> Iterator[tuple[int | None, np.ndarray]]:
    """Yield the counts for all classes together, as None, and for each with outcomes.

    `batches` is by (batch, sample, class, outcome). What is yielded lacks the class axis.
    """
    counts = batches.sum(axis=0)
    known, sizes = counts[..., :UNKNOWN].sum(axis=-1), counts.sum(axis=-1)
    is_covered = np.all((known > 0) | (sizes == 0), axis=1) & known.any(axis=1)
    if is_covered.any():
        yield None, batches.sum(axis=2)
    for k in np.flatnonzero(known[ALL]):
        yield int(k), batches[:, :, k]


def _pool(batches: np.ndarray) -> np.ndarray:
    """Add up the samples, for a test of a bound that every batch should keep.

    Counts by (batch, sample, outcome) become counts by (sample, outcome). Where every
    outcome of a batch is known, all are as fair a sample as spot checks.
    """
    is_complete = batches[:, [ALL], UNKNOWN, None] == 0
    return np.where(is_complete, batches[:, [ALL]], batches).sum(axis=0)


def _informative_samples(counts: np.ndarray) -> np.ndarray:
    """Of counts by (sample, outcome), return the samples that add to what is known."""
    known = counts[:, :UNKNOWN].sum(axis=1)
    if not (counts[ALL, UNKNOWN] and known[SPOT_CHECKS]):
        return counts[[ALL]]
    return counts[[SPOT_CHECKS]] if known[ALL] == known[SPOT_CHECKS] else counts


def describe_errors(
    batches: np.ndarray, classes: np.ndarray, bound: float | None
) -> list[str]:
    """Word the error in counts by (batch, scope, sample, class, outcome)."""
    counts = batches.sum(axis=0)
    found = {
        k: estimate_error(of_class) for k, of_class in measurable(batches[:, ANSWERED])
    }
    if None in found:
        promise = "No bound was promised" if bound is None else f"Its bound is {bound:.1%}"
        lines = [
            f"The error among the answers is {found.pop(None)}, with 95% confidence. "
            f"{promise}."
        ]
        if n_unknown := counts[ANSWERED, ALL, :, UNKNOWN].sum():
            lines[0] += f" The outcomes of {n_unknown:,} answers are unknown."
    else:
        lacking = "some predicted classes have" if found else "they have"
        lines = [
            f"The error among all answers is not measurable: {lacking} no known outcome. "
            "Record the outcomes of a fair sample, as triage(spot_checks=) draws it. If "
            "you did, check that their index matches the decisions'."
        ]
    lines += [
        f"Among {_name_answers(k, classes)}, the error is {of_class}."
        for k, of_class in found.items()
    ]
    if n_forced := counts[ANSWERED, ALL].sum() - counts[PROMISED, ALL].sum():
        lines.append(
            f"No bound covers the {n_forced:,} rows answered below the calibrated "
            "threshold, for lack of capacity or by adapting."
        )
    return lines


def error_alarm(
    batches: list[np.ndarray],
    calibration: Calibration,
    promises: Promises,
    classes: np.ndarray,
    risk: float,
) -> str:
    """Test the last of these batches, the recent ones and all, and word the worst."""
    if promises.error is None:
        return ""
    sizes = sorted({1, min(_RECENT, len(batches)), len(batches)})
    promised = np.array(batches)[:, PROMISED]
    worst, text = 1.0, ""
    for size, share in zip(sizes, _shares(len(sizes), _SHARE_OF_LATEST), strict=True):
        scope = "this batch" if size == 1 else f"{size} batches"
        parts = list(measurable(promised[-size:]))
        if promises.is_users_limit and parts and parts[0][0] is None:
            # A class is held to the limit only where the error of all is unknown.
            parts = parts[:1]
        lead = _SHARE_OF_OVERALL if parts and parts[0][0] is None else None
        for (k, counts), part in zip(parts, _shares(len(parts), lead), strict=True):
            earlier = _fully_known(promised[:-size, ALL], k)
            chance, promise = _test_promise(
                _pool(counts), earlier, k, calibration, promises, classes
            )
            if (excess := chance / (risk * share * part)) < worst:
                worst = excess
                text = (
                    f"The error among {_name_answers(k, classes)} in {scope} is "
                    f"{estimate_error(counts)}, against {promise}. If a column has an "
                    "alarm, fix that first. Otherwise fit again with recent outcomes, and "
                    "review more rows until then."
                )
    return text


def _fully_known(batches: np.ndarray, k: int | None) -> np.ndarray:
    """Add up the outcomes of class `k`, or of all, in the batches that lack none of them.

    `batches` is by (batch, class, outcome), and the result by outcome.
    """
    counts = batches.sum(axis=1) if k is None else batches[:, k]
    return counts[counts[:, UNKNOWN] == 0].sum(axis=0)


def _test_promise(
    counts: np.ndarray,
    earlier: np.ndarray,
    k: int | None,
    calibration: Calibration,
    promises: Promises,
    classes: np.ndarray,
) -> tuple[float, str]:
    """Return the p-value of so many known errors if the promise holds, and that promise.

    `counts` is by (sample, outcome), and `earlier` by outcome. Both are of class `k`.
    """
    samples = _informative_samples(counts)
    errors, sizes = samples[:, WRONG], samples.sum(axis=1)
    if promises.is_users_limit or (k is None and promises.is_certified):
        what = "your limit" if promises.is_users_limit else "a certificate"
        chance = stats.binom.sf(errors - 1, sizes, promises.error).min()
        return chance * len(samples), f"{what} of {promises.error:.1%}"
    rows = calibration.rows
    peers = calibration.passes(rows) & (True if rows.labelled is None else rows.labelled)
    if k is not None:
        peers &= k < len(classes) and rows.prediction == classes[k]
    known = np.asarray(rows.wrong)[peers]
    bound = (
        promises.error if k is None else interval(known.sum(), len(known), 2 * LEVEL - 1)[1]
    )
    # Earlier batches tell the usual error better than a few calibration rows do. A rise
    # over them counts only where the error is clearly past the bound too.
    baselines = [(known.sum(), len(known), errors / np.maximum(sizes, 1))]
    if earlier.any():
        least = interval(errors, sizes, LEVEL)[0]
        baselines.append((known.sum() + earlier[WRONG], len(known) + earlier.sum(), least))
    chances = [
        chance_of_rise(wrong, size, n_wrong, n_known) if rate > bound else 1.0
        for n_wrong, n_known, rates in baselines
        for wrong, size, rate in zip(errors, sizes, rates, strict=True)
    ]
    whose = "" if k is None else " on those answers at calibration"
    return min(chances) * len(chances), f"a bound of {bound:.1%}{whose}"


def _shares(count: int, first: float | None) -> list[float]:
    """Split a risk evenly, or with that share for the first test."""
    if first is None or count < 2:
        return [1 / count for _ in range(count)]
    return [first] + [(1 - first) / (count - 1)] * (count - 1)


def _name_answers(k: int | None, classes: np.ndarray) -> str:
    if k is None:
        return "the answers"
    return (
        f"the answers {show_value(classes.tolist()[k])}"
        if k < len(classes)
        else "new labels"
    )


def among_answers(calibration: Calibration) -> Promises:
    """Restate a promise on all rows' wrong answers, at the calibration's review rate."""
    promises = calibration.promises()
    coverage = calibration.passes(calibration.rows).mean()
    if promises.wrong_answers is None or not coverage:
        return promises
    return promises._replace(error=min(float(promises.wrong_answers / coverage), 1.0))
