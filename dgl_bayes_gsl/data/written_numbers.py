"""Numbers as people write them, such as "$1,234.50", "1.234,5 €", "(12)", "7 %" and "3 kg"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CURRENCY = (
    r"[A-Z]{0,2}[$¢-¥฿\u20a0-\u20bf]|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN"
    r"|kr\.?|Rs\.?|zł"
)
_NUMBER = re.compile(
    rf"[<>~≈≤≥]?=? ?(?P<sign>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(]?)"
    r"(?P<digits>\d(?:[\d.,'\u2019_ ]*\d)?\.?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?(?:\+(?=.))?"
    r"(?: ?(?P<size>[kKMB]|bn|mn|thousand|million|billion)\b)?"
    rf" ?(?P<after>{_CURRENCY}|%|°?[^\W\d_][^\W\d]*(?:/\w+|[23])?\.?)?(?P<end>[-+)]?)"
)
_SIZES = {"k": 1e3, "t": 1e3, "m": 1e6, "b": 1e9}
# Groups have three digits, but for India's lakhs.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}'\u2019_ ])(?:\d{{2,3}}\2)*\d{{3}})(?:[{mark}](\d*))?"
    )
    for mark, other in (".,", ",.")
}
_SYNONYMS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
#: Numbers in several of these are measurements that cannot be compared, and are no codes.
MEASURE = re.compile(
    rf"{_CURRENCY}|%|[mk]?g|lb|oz|[mck]m|mi|mile|ft|ml|[kmgt]b|°[cf]|sec|min|hr"
    r"|second|minute|hour|day|week|month|year",
    re.IGNORECASE,
)


class Written(NamedTuple):
    """A text's value if its decimal mark is a point, and if it is a comma. NaN rules one out."""

    with_point: float = np.nan
    with_comma: float = np.nan
    unit: str = ""


def read_number(text: str) -> Written:
    """``text`` has no stray spaces."""
    if not (found := _NUMBER.fullmatch(text.replace("\u2212", "-").replace("\u2013", "-"))):
        return Written()
    signs, after = found["sign"] + found["inner"] + found["end"], found["after"] or ""
    if ("(" in signs) != (")" in signs):
        return Written()
    size = found["size"] or ""
    if found["before"] and after in ("m", "b"):  # Beside a currency these are no metres or bits.
        size, after = after, ""
    factor = _SIZES.get(size[:1].lower(), 1) * (-1 if "-" in signs or "(" in signs else 1)
    point, comma = (
        factor * _value(found["digits"], found["exponent"] or "", mark) for mark in _DIGITS
    )
    unit = (found["before"] or after).casefold().rstrip(".")
    return Written(point, comma, _SYNONYMS.get(unit, re.sub(r"(?<=\w\w)s$", "", unit)))


def likely_mark(texts: Sequence[str]) -> str:
    """The decimal mark of numbers of which none settles it, such as "1.234" and "567"."""
    plain = [text for text in texts if "." not in text]
    has_groups = len(texts) - len(plain) >= 10 and len(plain) >= 3
    is_grouped = has_groups and not any(re.search(r",|\d{4}", text) for text in plain)
    return "," if is_grouped else "."


def _value(digits: str, exponent: str, mark: str) -> float:
    if not (found := _DIGITS[mark].fullmatch(digits)):
        return np.nan
    whole = found[1].replace(found[2], "") if found[2] else found[1]
    return float(f"{whole or 0}.{found[3] or 0}{exponent}")
