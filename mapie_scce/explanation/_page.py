"""The review page, and the views that notebooks show."""

from collections import Counter

from .._html import render
from ._facts import Facts
from ._wording import describe, verdict


def render_review(rows: list[Facts], limit: int | None = None) -> str:
    """Return a whole page, or with `limit` a fragment that holds that many rows."""
    rejected = [facts for facts in rows if not facts.accepted]
    causes = Counter(facts.cause for facts in rejected)
    columns = Counter(column for facts in rejected for column in _blamed(facts))
    if all(facts.spot_check is None for facts in rows):  # triage has its own order
        rows = sorted(rows, key=lambda facts: (facts.accepted, facts.confidence))
    return render(
        "review.html",
        standalone=limit is None,
        n_rows=len(rows),
        n_rejected=len(rejected),
        causes=causes,
        columns=columns.most_common(10),
        rows=[(facts, verdict(facts), describe(facts)) for facts in rows[:limit]],
    )


def render_card(facts: Facts) -> str:
    return render(
        "card.html",
        standalone=False,
        facts=facts,
        verdict=verdict(facts),
        text=describe(facts),
    )


def _blamed(facts: Facts) -> list[str]:
    if facts.cause == "novel":
        return [column for column, _ in facts.unusual]
    return [change.shown_feature for change in facts.shown_changes]
