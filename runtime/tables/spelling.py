"""How people write numbers, dates, durations, gaps and names."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

GAPS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
# In lower case. Among numbers these can only be gaps; among words they may be values.
NUMBER_GAPS = {"na", "n/a", "n.a.", "nan", "<na>", "null", "none", "unknown", "missing", "?", "-", "--", "–", "."}
SHEET_ERROR = re.compile(r"#(DIV/0|[A-ZÀ-ÞА-Я]{3,})[!?]|Err:\d{3}")
NUMBER_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "-inf": -math.inf, "infinity": math.inf}
PLAIN_SIGNS = str.maketrans("−－＋．，％＄\xa0\u202f\u2009’", "--+.,%$   '")
CURRENCIES = "$€£¥₹₩₽₺₪₫₱₦฿₴"
SYMBOLS = CURRENCIES + "%‰"
NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"([-+(]?)((?:[A-Z]{{0,2}}[{SYMBOLS}]|USD|EUR|GBP|CHF|kr\.?|Rs\.?|Rp)?) ?([-+(]?)"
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
ENDS_IN_ZERO = re.compile(r"[-+]?\d*[.,][1-9]0$")  # as a label, 1.10 need not be 1.1
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?!\d\.\d\d?\.\d\d$)(\w{1,9}(?:[-/., ]+\w{1,9}?){1,2}?)"
    r"(?:[t, ]+(\d\d?:[\d:.,]+(?: ?[ap]m)?) ?(?:z|utc|gmt|[-+][\d:]{2,5})?)?"
)
DAY_LAYOUTS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%b %Y"]
CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?: ?([ap])m)?")
SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?) ?")
SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
EPOCH = datetime(1970, 1, 1)


def read_number(text: str, decimal: str) -> tuple[float, str] | None:
    """With its unit or currency, if it has one."""
    if not (
        found := NUMBER_BY_DECIMAL_MARK[decimal].fullmatch(text if text.isascii() else text.translate(PLAIN_SIGNS))
    ):
        return (NUMBER_WORDS[text.lower()], "") if text.lower() in NUMBER_WORDS else None
    before, currency, inside, digits, closing, unit, after = found.groups()
    sign = {"": 1, "+": 1, "-": -1, "()": -1}.get(before + inside + closing + after)
    digits = ".".join(re.sub("[,. ']", "", part) for part in digits.rsplit(decimal, 1))
    return (sign * float(digits), currency + unit) if sign else None


def read_date(text: str, order: str) -> float | None:
    """Seconds since 1970, by the clock as it is written. The `order` of 01/02/2024 is "dmy" or "mdy"."""
    with suppress(ValueError):
        if text[4:5] == "-" and text[:2] in ("19", "20"):  # ISO 8601 is the commonest by far, and may lack its day
            return (
                datetime.fromisoformat(text + "-01" * (len(text) == 7)).replace(tzinfo=None) - EPOCH
            ).total_seconds()
    if not (found := DATE.fullmatch(re.sub("[年月]", "-", text.lower().replace("日", "")))):
        return None
    day, time = _start_of_day(found[1], order), read_duration(found[2] or "0:00", "")
    return None if day is None or time is None else day + time


@lru_cache(maxsize=1 << 16)
def _start_of_day(text: str, order: str) -> float | None:
    words, first = re.sub(r"(?<=[a-z]{3})[a-z]*|(?<=\d)(st|nd|rd|th)", "", text), "%m %d" if order == "mdy" else "%d %m"
    for layout in [f"{first} %Y", f"{first} %y", *DAY_LAYOUTS] * bool(re.search(r"\d\d$|^\d{4}", text)):
        with suppress(ValueError):
            return (datetime.strptime(re.sub("[-/., ]+", " ", words), layout) - EPOCH).total_seconds()
    return None


def read_duration(text: str, style: str) -> float | None:
    """Seconds, also of a time of day. 12:30 is hours and minutes, unless the `style` is "m:ss"."""
    if re.match(r"-\d+:", text):
        return (seconds_after := read_duration(text[1:], style)) and -seconds_after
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


def is_date(text: str) -> bool:
    return read_date(text, "dmy") is not None or read_date(text, "mdy") is not None


def any_number(text: str) -> tuple[float, str] | None:
    return read_number(text, ".") or read_number(text, ",")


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
