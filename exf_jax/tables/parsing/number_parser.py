"""Parses localized numbers, such as 1.234,5, $1,234.50, (3.2), 2.56M, 1.5万 and 110'235."""

import re
import unicodedata
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exf_jax.errors import UserError
from exf_jax.formatting import format_quoted
from exf_jax.tables.options import ReadOptions
from exf_jax.tables.schema.column_names import CURRENCY_CODES
from exf_jax.tables.sheet import NULL, TEXT, Column, Sheet, Values, concatenate_cells, match_cells

# These patterns run on both Python's and Arrow's regex engine, so they use only common syntax.
_MISSING = (
    r"^(?i:[-–—―−ー.…:*_?/x×]+|n\.?[/ ]?[adce]\.?|nan|nat|null|nil|none|missing|<na>|\(na\)|\\n"
    r"|#.*|k\.?a\.?|s[/.]?[do]\.?|н/?д|no data|not available|(?:bank )?holiday|closed|feiertag"
    r"|休場|休市|停牌|휴장|なし|无|無|)$"
)
_EXPONENTS = {3: "k K Tsd 千", 4: "万 萬 만", 6: "m M mn Mio Mln млн", 8: "亿 億 억"}
_EXPONENTS |= {9: "B bn Mrd Md млрд", 12: "T 兆 조"}
_MULTIPLIERS = {word: 10.0**power for power, words in _EXPONENTS.items() for word in words.split()}
_SPACE, _MINUS = "[ \u00a0\u202f\u2009]", "[-−–－]"
_CURRENCY = (
    rf"(?:(?:US|HK|NT|NZ|CA|AU|MX|CN|JP|[RACS])?[$€£¥￥₩￦₹₽₺₪₫฿¢]|{CURRENCY_CODES}"
    r"|Rs\.?|Rp|kr\.?|Fr\.|zł|Kč|Ft|TL|руб\.?|円|元|원)"
)
_NUMBER = (
    rf"^'?(?P<bracket>\()?(?P<sign>{_MINUS}|\+)?{_SPACE}?(?:{_CURRENCY}{_SPACE}*)?"
    rf"(?P<inner>{_MINUS}|\()?(?P<digits>[.,]?[0-9](?:[0-9.,'’]|{_SPACE}[0-9]{{3}})*)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)?{_SPACE}?(?:(?P<multiplier>{'|'.join(_MULTIPLIERS)})\.?)?"
    rf"{_SPACE}?(?:(?P<percent>[%％])|{_CURRENCY}|p)?(?P<after>-|\))?"
    r"(?: [bdeprsu]{1,3}| ?\([eprEPR]\)|\*+)?$"
)
# The valid digits for each decimal mark. Groups have three digits, or two in India.
_DIGITS = {
    mark: rf"^(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})(?:[{mark}]\d*)?$"
    for mark, group in ((".", f"(?:[,'’]|{_SPACE})"), (",", f"(?:[.'’]|{_SPACE})"))
}
# US bond quotes: points, 32nds, and a digit that encodes eighths of a 32nd.
_THIRTY_SECONDS = r"^([4-9]\d|[12]\d\d)['’-]([0-2]\d|3[01])([0-35-8+]?)$"
_SENTINELS = (-99.99, -999.0, -999.99, -9999.0, -99999.0)


class ParsedNumbers(NamedTuple):
    values: Values
    error: UserError | None = None  # Raised only if the column is used.
    is_percent: bool = False
    note: str | None = None


def is_number(text: str) -> bool:
    match = re.match(_NUMBER, text if text.isascii() else unicodedata.normalize("NFKC", text))
    is_decimal = match and any(re.match(pattern, match["digits"]) for pattern in _DIGITS.values())
    return bool(is_decimal or re.match(_THIRTY_SECONDS, text))


def is_missing(text: str) -> bool:
    return re.match(_MISSING, text) is not None


def try_cast_to_floats(cells: pa.Array) -> Values | None:
    try:
        cells[:20].cast(pa.float64(), safe=False)  # Arrow is slow to fail on a long array.
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


class _TokenizedColumn:
    """Text cells, split into sign, digits and suffix before the decimal mark is known."""

    def __init__(self, cells: pa.Array) -> None:
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            cells = pc.utf8_normalize(cells, "NFKC")
        # `_NUMBER` is ten times slower than this pattern, so it sees only the remaining cells.
        is_bare = pc.match_substring_regex(cells, r"^-?[0-9][0-9.,]*$")
        groups = pc.extract_regex(pc.if_else(is_bare, NULL, cells), _NUMBER)
        parts = dict(zip((field.name for field in groups.type), groups.flatten(), strict=True))
        signs = concatenate_cells(*(parts[name] for name in ("bracket", "sign", "inner", "after")))
        is_negative = match_cells(pc.if_else(is_bare, cells, signs), rf"{_MINUS}|\(\)")
        suffixes = pc.index_in(parts["multiplier"], pa.array(_MULTIPLIERS, TEXT)).fill_null(-1)
        self.cells, self.exponents = cells, parts["exponent"].fill_null("")
        self.factors = (1 - 2 * is_negative) * np.array([*_MULTIPLIERS.values(), 1])[suffixes]
        self.digits = pc.if_else(is_bare, pc.utf8_ltrim(cells, "-"), parts["digits"])
        self.is_percent = pc.not_equal(parts["percent"], "").true_count > 0
        self.is_valid = {mark: match_cells(self.digits, _DIGITS[mark]) for mark in ".,"}
        margin = self.is_valid["."].sum() - self.is_valid[","].sum()
        self.mark = None if margin == 0 else ".,"[int(margin < 0)]  # The mark that fits more cells.

    def parse(self, mark: str) -> Values:
        digits = pc.if_else(self.is_valid[mark], self.digits, NULL)
        digits = pc.replace_substring_regex(digits, f"[^0-9{mark}]", "")
        texts = concatenate_cells(pc.replace_substring(digits, ",", "."), self.exponents)
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False) * self.factors


def parse_numeric_columns(
    sheet: Sheet, columns: Sequence[Column], options: ReadOptions
) -> dict[Column, ParsedNumbers]:
    """Parses those of `columns` that hold numbers, with one decimal mark where the cells agree."""
    parsed: dict[Column, ParsedNumbers] = {}
    texts: dict[Column, pa.Array] = {}
    for column in columns:
        values = try_cast_to_floats(column.cells) if column.is_numeric or column.is_text else None
        if column.is_text and (values is not None or _is_mostly_numeric(column, options.missing)):
            cells = column.cells.cast(TEXT)
            texts[column] = cells if values is not None else _blank_missing(cells, options.missing)
            if values is None:  # Avoids the tokenizer for the common currency signs.
                values = try_cast_to_floats(pc.utf8_trim(texts[column], "$€£¥ "))
        if values is not None:
            parsed[column] = ParsedNumbers(values)
        elif column in texts and (quotes := _parse_32nds(sheet, column, texts[column], options)):
            parsed[column] = quotes
            del texts[column]
    tokens = {column: _TokenizedColumn(texts[column]) for column in texts if column not in parsed}
    if "," in {options.decimal, *(t.mark for t in tokens.values())} or sheet.separator == ";":
        # Here 7.663 may be seven thousand, although it casts to a float.
        tokens = {c: tokens.get(c) or _TokenizedColumn(_blank_missing(texts[c], ())) for c in texts}
    marks = [column.mark for column in tokens.values() if column.mark]
    if tokens and not marks:
        plain = (parsed[column].values for column in texts if column not in tokens)
        marks = ["."] * any((values[np.isfinite(values)] % 1).any() for values in plain)
    for column, tokenized in tokens.items():
        mark = options.decimal if options.decimal in _DIGITS else tokenized.mark
        parsed[column] = _parse_tokens(sheet, column, tokenized, mark or mode(marks or [None]))
    return {c: _blank_sentinels(parsed[c], options.missing) for c in columns if c in parsed}


def parse_numbers(texts: Sequence[str], decimal: str | None = None) -> Values:
    """Parses `texts`, with NaN for a non-number. Raises `UserError` if the mark is ambiguous."""
    column = Column("value", pa.array([text if is_number(text) else None for text in texts], TEXT))
    sheet = Sheet([column], line_noun="row")
    numbers = parse_numeric_columns(sheet, [column], ReadOptions(decimal=decimal))[column]
    if numbers.error:
        raise numbers.error
    return numbers.values


def _is_mostly_numeric(column: Column, missing: Sequence[str]) -> bool:
    for size in (8, 400):
        sample = [text for text in column.sample(size) if not (is_missing(text) or text in missing)]
        if (count := sum(map(is_number, sample))) == len(sample) > 0:
            break
    return 2 * count >= len(sample)


def _blank_missing(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    cells = pa.concat_arrays([cells])  # Before pyarrow 24, `if_else` corrupts a sliced array.
    is_marker = pc.match_substring_regex(cells, _MISSING)
    return pc.if_else(pc.or_(is_marker, pc.is_in(cells, pa.array(missing, TEXT))), NULL, cells)


def _parse_32nds(
    sheet: Sheet, column: Column, cells: pa.Array, options: ReadOptions
) -> ParsedNumbers | None:
    """Parses quotes in 32nds. A quarter of Swiss integers, such as 110'235, have that form too."""
    if options.decimal in _DIGITS or not (is_quote := match_cells(cells, _THIRTY_SECONDS)).any():
        return None
    if (is_quote | match_cells(cells, r"^\d{2,3}$")).sum() <= 0.9 * len(cells.drop_null()):
        return None
    values, error = np.full(len(cells), np.nan), None
    for row, text in enumerate(cells.to_pylist()):
        if match := re.match(_THIRTY_SECONDS, re.sub(r"^\d+$", r"\g<0>-00", text or "")):
            eighths = "01235678".index(match[3].replace("+", "5"))
            values[row] = int(match[1]) + (int(match[2]) + eighths / 8) / 32
        elif text:
            error = sheet.make_cell_error(row, column, "is not in 32nds: correct it")
    if options.decimal is None and len(np.unique(values[is_quote])) < 10:
        problem = "is ambiguous: pass --decimal 32nds for a bond quote, or --decimal point"
        error = sheet.make_cell_error(int(is_quote.argmax()), column, problem)
    note = f"read {cells.filter(is_quote)[-1]} in 32nds, as {values[is_quote][-1]:.7g} (--decimal)"
    return ParsedNumbers(values, error, note=note)


def _parse_tokens(
    sheet: Sheet, column: Column, tokens: _TokenizedColumn, mark: str | None
) -> ParsedNumbers:
    note = error = None
    if mark is None:  # No cell of the table determines the mark, as with 1,234 alone.
        candidates = {mark: tokens.parse(mark) for mark in ".,"}
        # Next to 987, the cell 1,012 is a thousand; next to 1, it is not.
        logs = {mark: np.log(np.abs(v[np.abs(v) > 0])) for mark, v in candidates.items()}
        variation = {mark: np.abs(np.diff(values)).sum() for mark, values in logs.items()}
        mark = min(variation, key=variation.__getitem__)
        rows = np.flatnonzero(np.abs(candidates["."] - candidates[","]) > 0)
        if rows.size and abs(variation["."] - variation[","]) <= np.log(100):
            text, mark = tokens.cells[rows[0]].as_py(), "," if sheet.separator == ";" else "."
            note = f"read {text} as {candidates[mark][rows[0]]:.10g} (--decimal)"
            if sheet.separator != "," and not (sheet.separator == ";" and "," in text):
                problem = "is ambiguous: pass --decimal point or --decimal comma"
                error = sheet.make_cell_error(rows[0], column, problem)
    values = tokens.parse(mark)
    values[match_cells(tokens.cells, r"(?i)^[-+]?(inf|infinity|∞)$")] = np.inf
    if (rows := np.flatnonzero(np.isnan(values) & match_cells(tokens.cells, ""))).size:
        name, text = "point" if mark == "." else "comma", format_quoted(str(tokens.cells[rows[0]]))
        problem = f"is not a number with a decimal {name}: correct it, or pass --missing {text}"
        error = sheet.make_cell_error(rows[0], column, problem)
    return ParsedNumbers(values, error, tokens.is_percent, note)


def _blank_sentinels(numbers: ParsedNumbers, missing: Sequence[str]) -> ParsedNumbers:
    """Replaces the numbers in `missing`, and sentinels such as -999 far below the rest, by NaN."""
    values, note = numbers.values, numbers.note
    if markers := [float(text) for text in missing if re.fullmatch(r"-?(\d+\.?\d*|inf)", text)]:
        values = np.where(np.isin(values, markers), np.nan, values)
    while (lowest := np.fmin.reduce(values, initial=np.inf)) in _SENTINELS:
        remaining = np.where(values == lowest, np.nan, values)
        next_lowest = np.fmin.reduce(remaining, initial=np.inf)
        if next_lowest < 0.75 * lowest and next_lowest not in _SENTINELS:
            break
        values, note = remaining, f"read {lowest:g} as a missing value"
    return numbers._replace(values=values, note=note)
