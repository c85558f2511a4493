"""Parses one date or period into fields, without guessing the order of day and month."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

from exf_jax.tables.schema.column_names import fold_text
from exf_jax.tables.time.schedules import DAY_NAMES

# Runs on both Python's and Arrow's regex engine, so it uses only their common syntax.
DATE_AND_TIME = (
    r"^(?P<date>.*?)(?:(?:^|[T_ ,]+| at | - )(?P<time>(?:(?:午前|午後|上午|下午|오전|오후) ?)?"
    r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,:][0-9]+)?)?(?: ?[AaPp]\.? ?[Mm]\.?)?)(?: Uhr)?"
    r" ?(?P<zone>Z|(?:UTC|GMT)?[-+][0-9]{1,2}(?::?[0-9]{2})?|[A-Z]{2,5}|[A-Za-z_]+/[A-Za-z_/]+)?"
    r"(?:\[[A-Za-z_/]+\]| \(.*\))?)?$"
)
_ENGLISH_MONTHS = (
    "january february march april may june july august september october november december"
)
_LOCALES = "en de fr es pt it nl sv da nb fi pl cs hu ro tr ru uk el id vi th ar he hi"
_STOP_WORDS = {"de", "del", "of", "the", "st", "nd", "rd", "th", "er", "г", "года", "r", "feira"}
_ERAS = {"m": 1867, "t": 1911, "s": 1925, "h": 1988, "r": 2018, "民國": 1911, "民国": 1911}
_ERAS |= {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018}
_NUMERALS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "一": 1, "二": 2, "三": 3, "四": 4}
_YEAR, _PART = r"(?:fy ?)?(?P<year>\d{4})[年년]?", r"(?P<part>0?\d|iv|i{1,3}|[一二三四])"
_QUARTER = r"(?:q|t|k|kw|qtr|quarter|quartal|trim|trimestre|кв|季度|四半期|분기)\.?"
_PERIOD_MONTHS = {
    pattern: month_count
    for word, month_count in ((_QUARTER, 3), ("[hs]", 6))
    for pattern in (
        rf"{_YEAR}[-/ :.]*{word} ?{_PART}",
        rf"{_YEAR}[-/ :.第]*{_PART}(?:/4|\.|st|nd|rd|th)? ?{word}",
        rf"{word} ?{_PART}[-/ ']+(?:fy ?)?(?P<year>\d{{4}}|\d\d)",
        rf"{_PART}(?:\.|st|nd|rd|th|er|e|o)? ?{word}[-/ ']*(?P<year>\d{{4}}|\d\d)",
    )
} | {rf"{_YEAR}[- ]?mm?(?P<part>\d\d?)": 1, rf"{_YEAR}(?P<part>)": 12}


class DateFields(NamedTuple):
    fields: tuple[int, int, int]
    is_period: bool = False
    is_ordered: bool = True  # Whether `fields` are year, month and day, or are as written.


@cache
def _load_calendar_names(locale: str) -> dict[str, int]:
    """Maps the locale's month names to 1 to 12, and its weekday names to 0."""
    if locale == "en":  # Avoids the import of Babel for most files.
        months = {name: month for month, name in enumerate(_ENGLISH_MONTHS.split(), 1)}
        return months | {name.lower(): 0 for name in DAY_NAMES}
    from babel.dates import get_day_names, get_month_names

    names = {"mrz": 3} if locale == "de" else {}
    for width in ("wide", "abbreviated"):
        names = dict.fromkeys(get_day_names(width, locale=locale).values(), 0) | names
        for context in ("format", "stand-alone"):
            names |= {name: n for n, name in get_month_names(width, context, locale).items()}
    return {re.sub(r"\.|-feira", "", fold_text(name)): number for name, number in names.items()}


def _look_up_name(word: str, locale: str) -> int | None:
    """Returns the month (or 0 for a weekday) whose name is `word` or starts with it."""
    names = _load_calendar_names(locale)
    if word in names or len(word) < 3:
        return names.get(word)
    matches = {number for name, number in names.items() if name.startswith(word)}
    return max(matches) if matches and len(matches - {0}) < 2 else None


def _split_words(text: str) -> list[str]:
    words = re.findall(r"[^\d\s,/'’()\-]+", text.replace(".", " " if text.isascii() else ""))
    return [word for word in words if word not in _STOP_WORDS]


def detect_locale(texts: Iterable[str]) -> str:
    """Returns the first locale that parses the most dates: "mar" is March, or a French Tuesday."""
    examples = {re.sub(r"\d+", "", text): text for text in texts}.values()
    counts = {}
    for locale in _LOCALES.split():
        counts[locale] = sum(parse_date(text, locale) is not None for text in examples)
        if counts[locale] == len(examples):
            break
    return max(counts, key=counts.__getitem__)


def parse_month_name(text: str) -> int | None:
    word = fold_text(text).strip(". ")
    if match := re.fullmatch(r"(\d\d?) ?[月월]", word):
        return int(match[1])
    months = (_look_up_name(word, locale) for locale in _LOCALES.split())
    return next(filter(None, months), None) if word.isalpha() and len(word) > 2 else None


def _normalize_date(text: str) -> str:
    """Removes footnote marks, weekdays and East Asian field markers, and converts era years."""
    text = fold_text(text).strip().removeprefix("'").replace("元年", "1年")
    suffix = r"\s*(\[yr\d{4}\]|\(\D{1,9}\)|(星期|周|週).|.(曜日?|요일)|,[一二三四五六日]|\*+)$"
    text = re.sub(suffix, "", text)
    if era := re.match(rf"({'|'.join(_ERAS)}) ?(\d{{1,3}})(?=[./年]\d\d?[./月]|年)", text):
        text = f"{_ERAS[era[1]] + int(era[2])}{text[era.end() :]}"
    if re.fullmatch(r"\d+ ?[年년]度?( ?\d+ ?[月월]份?( ?\d+ ?[日일])?)?", text):
        return "/".join(re.findall(r"\d+", text))
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1/\2/\3", text)


def parse_year(digits: str) -> int:
    """Expands two digits to at most ten years ahead, and converts Taiwanese and Thai years."""
    year = int(digits)
    if len(digits) <= 2:
        return year + (2000 if year + 2000 <= date.today().year + 10 else 1900)
    return year + 1911 if len(digits) == 3 else year - 543 if 2450 < year < 2700 else year


def _make_period(year: str, month: int = 1) -> DateFields:
    return DateFields((parse_year(year), month, 1), is_period=True)


@lru_cache(maxsize=2**15)
def parse_date(text: str, locale: str = "en") -> DateFields | None:
    """Parses a date without a time, or a period as its first day. Does not check field ranges."""
    text = _normalize_date(text)
    if match := re.fullmatch(r"([12]\d{3})-?w(\d\d)", text):
        monday = date.fromisocalendar(int(match[1]), 1, 1) + timedelta(weeks=int(match[2]) - 1)
        return DateFields((monday.year, monday.month, monday.day))
    for pattern, month_count in _PERIOD_MONTHS.items():
        if match := re.fullmatch(pattern, text):
            part = _NUMERALS.get(match["part"]) or int(match["part"] or 1)
            return _make_period(match["year"], (part - 1) * month_count + 1)
    numbers = re.findall(r"\d+", text)
    words = [_look_up_name(word, locale) for word in _split_words(text)]
    sizes, months = tuple(map(len, numbers)), [word for word in words if word]
    if not numbers or max(sizes) > 4 or None in words:
        return None
    if months and len(numbers) == 2:
        year, day = numbers if sizes[0] == 4 else numbers[::-1]
        return DateFields((parse_year(year), months[-1], int(day)))
    if months:  # "Jan-24" is a month, as Excel writes it, but "24-Jan" lacks its year or day.
        is_month = sizes == (4,) or (sizes == (2,) and not text[0].isdigit())
        return _make_period(numbers[0], months[-1]) if is_month else None
    if not words and sorted(sizes) in ([1, 4], [2, 4]):
        return _make_period(max(numbers, key=len), int(min(numbers, key=len)))
    if not words and sizes == (4, 4) and int(numbers[0]) + 1 == int(numbers[1]):
        return _make_period(numbers[0])
    if len(sizes) != 3 or sizes[1] > 2 or sizes[2] == 3 or min(sizes[0], sizes[2]) > 2:
        return None
    first, second, third = (parse_year(n) if len(n) > 2 else int(n) for n in numbers)
    return DateFields((first, second, third), is_ordered=sizes[0] > 2)


def parse_fiscal_years(texts: list[str]) -> list[str] | None:
    """Returns the first years, if every text spans two years, as 2019-20 and 2019/2020 do."""
    years = []
    for text in texts:
        match = re.fullmatch(r"(?:fy ?)?(\d{4}) ?[-/–] ?(?:\d\d)?(\d\d)", _normalize_date(text))
        if match is None or (int(match[1]) + 1) % 100 != int(match[2]):
            return None
        years.append(match[1])
    return years if len(years) > 1 else None


def remove_time(text: str) -> str:
    return re.sub(DATE_AND_TIME, r"\g<date>", text)


@lru_cache(maxsize=4096)
def is_time_label(text: str) -> bool:
    """Returns whether `text` has the form of a date or period, and not of a number."""
    if len(text) > 60 or not re.search(r"\d\d|\d\D+\d+\D+\d", text):
        return False
    if re.fullmatch(r"\d{8}[ T]\d{6}|\d{4}\.\d\d?\.\d\d?\.?|\d\d?\.\d\d?\.\d{2,4}", text):
        return True
    if re.fullmatch(r"[-+(]?[\d.,' ]+[-)]?", text) or not (day := remove_time(text)):
        return False
    # Other locales are loaded only for text with a year and one or two words.
    has_year = re.search(r"[^\W\d]{3}", day) and re.search(r"\d{4}|[-/. ]\d\d$", day)
    is_localized = has_year and 0 < len(_split_words(fold_text(day))) < 3
    return parse_date(day, detect_locale([day]) if is_localized else "en") is not None
