"""How people write numbers, dates, durations, gaps and names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

GAPS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
# In lower case. Among numbers these can only be gaps; among words they may be values.
NUMBER_GAPS = {
    "na",
    "n/a",
    "n.a.",
    "nan",
    "<na>",
    "nat",
    "null",
    "none",
    "unknown",
    "missing",
    "?",
    "-",
    "--",
    "–",
    ".",
}
SHEET_ERROR = re.compile(r"#(DIV/0|[A-ZÀ-ÞА-Я]{3,})[!?]|Err:\d{3}")
NUMBER_WORDS = {"true": "1", "false": "0"}
PLAIN_SIGNS = str.maketrans("−－＋．，％＄\xa0\u202f\u2009’", "--+.,%$   '")
SYMBOLS = "$€£¥₹₩₽%‰"
NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"([-+(]?)((?:[A-Z]{{0,2}}[{SYMBOLS}]|USD|EUR|GBP|CHF)?) ?([-+(]?)"
        rf"((?:(?:[1-9]\d{{0,2}}(?:(?:,\d\d)*[{other} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?)"
        rf"(\)?) ?([{SYMBOLS}°]?[^\W\d_]{{0,6}}(?:/[^\W\d_]{{1,4}})?)([-)]?)"
    )
    for mark, other in (".,", ",.")
}
# What a number can hold only if this is its decimal mark.
SHOWS_MARK = {
    mark: rf"[{mark}](\d\d?|\d{{4,}})([^\d.,]|$)|(^|[^\d.,])(0|\d{{4,}})?[{mark}]\d|\d[{mark}]\d+[eE]"
    rf"|[{other}]\d{{2,3}}[{other}]\d{{3}}|[{other} '’\xa0\u202f]\d{{3}}[{mark}]\d"
    for mark, other in (".,", ",.")
}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,4}|[a-z]{3,9})"
    r"(?:[-/., ]+(\d{1,4}))?(?:[t, ]+(\d\d?:[\d:.,]+(?: ?[ap]m)?) ?(?:z|utc|gmt|[-+][\d:]{2,5})?)?"
)
CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?: ?([ap])m)?")
SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?) ?")
SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
START_OF_TIME = datetime(1970, 1, 1)


def read_number(text: str, decimal: str) -> tuple[float, str] | None:
    """With its unit or currency, if it has one."""
    text = NUMBER_WORDS.get(text.lower(), text if text.isascii() else text.translate(PLAIN_SIGNS))
    if text.lower().lstrip("-+") in ("inf", "infinity"):
        return float("inf"), ""
    if not (found := NUMBER_BY_DECIMAL_MARK[decimal].fullmatch(text)):
        return None
    before, currency, inside, digits, closing, unit, after = found.groups()
    sign = {"": 1, "+": 1, "-": -1, "()": -1}.get(before + inside + closing + after)
    for separator in ", '" if decimal == "." else ". '":
        digits = digits.replace(separator, "")
    with suppress(ValueError):
        return (sign * float(digits.replace(",", ".")), currency + unit) if sign else None
    return None


def read_date(text: str, order: str) -> float | None:
    """Seconds since 1970, by the clock as it is written. The `order` of 01/02/2024 is "dmy" or "mdy"."""
    if text[4:5] == text[7:8] == "-":
        with suppress(ValueError):
            return (datetime.fromisoformat(text).replace(tzinfo=None) - START_OF_TIME).total_seconds()
    if not (found := DATE.fullmatch(text.lower())):
        return None
    a, b, c, clock = found.groups()
    if c is None:  # a month, as in 2024-03 or Mar 2024
        year, month, day = (b, a, "1") if a.isalpha() else (a, b, "1")
        if len(year) != 4 or not (a.isalpha() or re.fullmatch(r"(19|20)\d\d-\d\d", text)):
            return None
    elif len(a) == 4 and a.isdigit():
        year, month, day = a, b, c
    else:
        year, month, day = (c, a, b) if a.isalpha() or (order == "mdy" and b.isdigit()) else (c, b, a)
        if len(year) not in (2, 4) or ("." in text[:3] and len(a + b + c) < 6):  # 1.2.10 is a version
            return None
    with suppress(ValueError):
        century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
        date = datetime(century + int(year), MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month), int(day))
        time = read_duration(clock or "0:00", "")
        return None if time is None else (date - START_OF_TIME).total_seconds() + time
    return None


def read_duration(text: str, style: str) -> float | None:
    """Seconds, also of a time of day. 12:30 is hours and minutes, unless the `style` is "m:ss"."""
    if found := CLOCK.fullmatch(text := text.lower()):
        days, first, second, third, fraction, half = found.groups()
        is_short = third is None and not half and (fraction or style == "m:ss")
        hours, minutes, seconds = map(int, (0, first, second) if is_short else (first, second, third or 0))
        hours = hours % 12 + 12 * (half == "p") if half else hours
        return 86400 * int(days or 0) + 3600 * hours + 60 * minutes + seconds + float(f"0.{(fraction or '')[1:]}")
    spans = re.sub(r"^p(\d+d)?t|^p(?=\d+d$)", r"\1", text)  # ISO 8601, as in P1DT2H
    if not spans or len(spans) > 60 or SPAN.sub("", spans):
        return None
    return sum(float(count) * SECONDS_IN["".join(unit)] for count, *unit in SPAN.findall(spans))


def folded(name: str) -> str:
    """What two spellings of a column's name share. pandas calls a column that has none `Unnamed: 0`."""
    text = unicodedata.normalize("NFKC", name).casefold().removeprefix("# ")
    return re.sub(r"[\s_]+|(?<=\w)[-.]", "", text.replace("unnamed: ", "column "))


def loosened(label: str) -> str:
    """What two spellings of a label share."""
    return label.casefold().removesuffix(".")


def listed(items: Iterable[object], most: int = 6) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def quoted(items: Sequence[object], most: int = 6) -> str:
    return listed((repr(item[:60] if isinstance(item, str) else item) for item in items), most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
