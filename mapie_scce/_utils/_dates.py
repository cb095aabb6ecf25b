"""Times as text that sorts as time does, and the date that a batch's name spells."""

import re

import pandas as pd

# A year and a month, and perhaps a day: "2027-03", "run-2027/3/4" or "20270304".
_DATE_PATTERN = re.compile(
    r"(?<!\d)((?:19|20|21)\d\d)(?:[-/](\d\d?)(?:[-/](\d\d?))?|(\d\d)(\d\d))(?!\d)"
)


def now() -> str:
    return time_text(pd.Timestamp.now("UTC"))


def time_text(time: pd.Timestamp) -> str:
    """Return a time, which must be in UTC, as ISO text of a fixed width."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def date_in(name: str | None) -> str:
    """Return the time that a batch's name contains, as `time_text` writes it, or else "".

    The name needs a year and a month. Without a day, the first of the month is taken.
    """
    match = _DATE_PATTERN.search(name or "")
    if not match:
        return ""
    # The pattern has groups for both ways to write a date. Those that are unused are None.
    year, month, *day_if_any = filter(None, match.groups())
    day = day_if_any[0] if day_if_any else "1"
    date_alone = f"{year}-{month:0>2}-{day:0>2}"
    # Try the whole name first, since it may also give a time of day.
    for text in name, date_alone:
        time = pd.to_datetime(text, utc=True, format="ISO8601", errors="coerce")
        if pd.notna(time):
            return time_text(time)
    return ""
