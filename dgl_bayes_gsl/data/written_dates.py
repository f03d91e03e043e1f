"""Dates, times of day and durations as people write them."""

import datetime
import re
from typing import NamedTuple

import numpy as np

# How their names begin in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = [
    r"jan(?:uary?|uari|v|vier|eiro)?|ene(?:ro)?|gen(?:naio)?",
    r"f[eé][bv](?:ruary?|ruari|r|rier|rero|braio|ereiro)?",
    r"m[aä]r(?:ch|z|s|zo|ço)?|maart|mrt|mrz",
    r"a[pvb]r(?:ile?)?",
    r"ma[yi]o?|mag(?:gio)?|mei",
    r"jun(?:e|io?|ho)?|juin|giu(?:gno)?",
    r"jul(?:y|io?|ho)?|juil(?:let)?|lug(?:lio)?",
    r"aug(?:ust|ustus)?|ao[uû]t|ago(?:sto)?",
    r"sep(?:t|tember|tembre|tiembre)?|set(?:tembre|embro)?",
    r"o[ck]t(?:ober|obre|ubre)?|ott(?:obre)?|out(?:ubro)?",
    r"nov(?:ember|embre|iembre|embro)?",
    r"d[eéi][cz](?:ember|embre|iembre|embro)?",
]
_MONTH = re.compile("|".join(f"({names})" for names in _MONTHS))
_CLOCK = re.compile(
    r"(?<![\d:])t?(\d+)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b)) ?(?:([ap])\.?m\b\.?)?"
    r" ?(?:z|utc|gmt)? ?(?:([-+])(\d\d):?(\d\d)?)?"
)
_FILLERS = re.compile(
    r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|of|at|de|[a-z]{1,2}[sd]t"
    r"|cet)\b|(?<=\d)(?:st|nd|rd|th|t)\b"
)
_FIELDS = re.compile(r"\d+|[^\W\d]+")
_NUMERIC = re.compile(r"\d+([-/.])\d+\1\d+|\d{4}[-/]\d\d|\d\d?/\d{4}|\d{4} ?[年년].*")
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)[t_ ](\d\d):?(\d\d):?(\d\d)?")
_SHORT_YEAR = re.compile(r"[^\W\d]+(?:[-/]| ?')(\d\d)")
_DAYS = re.compile(r"(-?\d+) days?,? \+?")


class Written(NamedTuple):
    """A date's three ``fields`` and its time of day in ``seconds``.

    If it ``is_settled``, the fields are the year, the month and the day. Otherwise they are as
    written. A year under 100 lacks its century.
    """

    fields: tuple[int, int, int]
    is_settled: bool
    seconds: float

    def value(self, order: str, first_year: int) -> float:
        """Seconds since 1970, or NaN if it is no date in an ``order`` such as "dmy"."""
        year, month, day = (
            self.fields if self.is_settled else (self.fields[order.index(part)] for part in "ymd")
        )
        year = year if year >= 100 else first_year + (year - first_year) % 100
        try:
            date = datetime.datetime(year, month, day, tzinfo=datetime.UTC)
        except (ValueError, OverflowError):
            return np.nan
        return date.timestamp() + self.seconds


def read_date(text: str) -> Written | None:
    """``text`` is in lower case and has no stray spaces."""
    seconds = 0.0
    text = _COMPACT.sub(lambda parts: "{}-{}-{} {}:{}:{}".format(*parts.groups("00")), text)
    text = re.sub(r"(?<=/\d{4}):", " ", text)  # As in a web server's log.
    if clock := _CLOCK.search(text := re.sub(r"(?<=\d)t(?=\d)", " ", text)):
        seconds, text = _seconds(clock), f"{text[: clock.start()]} {text[clock.end() :]}"
    text = _FILLERS.sub(" ", text).strip(" ,-")
    fields = [field for field in _FIELDS.findall(text) if field not in "年月日년월일"]
    digits, words = [f for f in fields if f.isdecimal()], [f for f in fields if not f.isdecimal()]
    numbers, widths = [*map(int, digits)], [*map(len, digits)]
    if words == ["q"] and sorted(widths) == [1, 4]:
        return Written((max(numbers), 3 * min(numbers) - 2, 1), True, seconds)
    if len(words) == 1 and (name := _MONTH.fullmatch(words[0])) and len(digits) in (1, 2):
        *day, year = numbers[::-1] if widths[0] == 4 else numbers
        # "Mar 15" may lack a year as well as a day, but spreadsheets write years as "Mar-15".
        is_dated = 4 in widths or (widths[-1] == 2 and bool(day or _SHORT_YEAR.fullmatch(text)))
        date = year, name.lastindex or 0, day[0] if day else 1
        return Written(date, True, seconds) if is_dated else None
    if words or not _NUMERIC.fullmatch(text):
        return None
    if len(numbers) == 2:
        return (
            Written((max(numbers), min(numbers), 1), True, seconds) if max(numbers) > 1800 else None
        )
    # "1.2.10" is a version.
    is_short = widths[-1] == 2 and ("." not in text or widths == [2, 2, 2])
    if len(numbers) != 3 or not (4 in widths[::2] or is_short):
        return None
    return Written((numbers[0], numbers[1], numbers[2]), widths[0] == 4, seconds)


def lack_years(texts: list[str]) -> bool:
    """Whether the numbers in texts such as "Mar-21" run through a month, and so are days."""
    numbers = [int(found[1]) for text in texts if (found := _SHORT_YEAR.fullmatch(text))]
    return bool(numbers) and 1 <= min(numbers) <= 7 and 28 <= max(numbers) <= 31


def read_duration(text: str) -> float:
    """The seconds in a text such as "13:45", "1:45 pm" or "2 days 03:00:00", or else NaN."""
    days = _DAYS.match(text)
    clock = _CLOCK.fullmatch(text[days.end() :] if days else text)
    return _seconds(clock) + (86400 * int(days[1]) if days else 0) if clock else np.nan


def likely_order(dates: list[Written], texts: list[str]) -> str | None:
    """The order of fields that no day over 12 settles, if their pattern shows it."""
    first, second, _ = ({*column} for column in zip(*(date.fields for date in dates), strict=True))
    if (first == {1}) != (second == {1}):  # Months are named by their first days.
        return "dmy" if first == {1} else "mdy"
    return "dmy" if all(re.search(r"\d\.\d+\.\d", text) for text in texts) else None


def starts_with_year(dates: list[Written]) -> bool:
    """Whether dates such as "21-03-28" have few values in front, and a month's days behind."""
    first, second, third = ({*column} for column in zip(*(d.fields for d in dates), strict=True))
    has_days = third <= {*range(1, 32)} and max(second) <= 12
    return has_days and (max(first) > 31 or (max(third) >= 28 and 1 < len(first) < len(third) / 2))


def first_year_of(dates: list[Written], order: str) -> int:
    """The start of the hundred years in which the years of two digits lie closest together."""
    years = {date.fields[0 if date.is_settled else order.index("y")] for date in dates}
    short = np.array(sorted(year for year in years if year < 100))
    if not ((short >= 50) & (short < 69)).any():
        return 1969  # As in POSIX.
    gaps = (short - np.roll(short, 1) - 1) % 100
    return 1900 + int(short[gaps.argmax()] - gaps.max() // 4) % 100


def _seconds(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("")
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    zone = 60 * int(zone_hours or 0) + int(zone_minutes or 0)
    total = 60 * hour + int(minutes or 0) + (zone if sign == "-" else -zone)
    return 60 * total + float(seconds.replace(",", ".") or 0)
