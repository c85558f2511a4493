"""Splits text into columns of trimmed cells, with one row per line and null for empty cells."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, zip_longest
from statistics import median_low, mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from exf_jax.errors import UserError
from exf_jax.tables import limits
from exf_jax.tables.parsing.number_parser import is_number
from exf_jax.tables.sheet import DIGITS_TO_ONE, NULL, TEXT, Column, Sheet
from exf_jax.tables.time.date_parser import is_time_label

# A cell of space-separated text ends at two spaces, or at any space that no time of day follows.
_SPACED_CELLS = (r'"[^"]*"|\S+(?: \S+)*', r'"[^"]*"|\S+(?: \d\d?:\d\d\S*(?: [AP]M\b)?)?')
_EMPTY = pa.scalar("", TEXT)


def split_text(text: bytes, separator: str | None) -> Sheet:
    """Splits UTF-8 `text` into unnamed columns. Detects `separator` if it is None."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    position = 0
    while len(text) - position > limits.MAX_LINE_BYTES:
        position = text.rfind(b"\n", position, position + limits.MAX_LINE_BYTES) + 1
        limits.check_size(0 if position else len(text), limits.MAX_LINE_BYTES, "bytes per line")
    if hint := re.match(rb'(?i)"?sep=([\t;|,])"?.*', text):
        separator, text = separator or hint[1].decode(), text[hint.end() :]
    lines = _sample_lines(text)
    if all(re.fullmatch(r'"(?:[^",;\t]|"")*+[,;\t](?:[^"]|"")*+"', line) for line in lines[:20]):
        # A spreadsheet that expected another separator saves each line as one quoted cell.
        text = re.sub(rb'(?m)^"|"$', b"", text).replace(b'""', b'"')
        lines = _sample_lines(text)
    separator = separator or _detect_separator(lines)
    if separator == " ":
        text, separator = _convert_spaces_to_tabs(text.decode(), lines[-30:]).encode(), "\t"
        lines = _sample_lines(text)
    if b'"' in text and b'%b "' % separator.encode() in text:
        text = re.sub(rb'(?<=[%b]) +(?=")' % re.escape(separator.encode()), b"", text)
    width = 1 + mode(re.sub('"[^"]*"', "", line).count(separator) for line in lines[-50:])
    return Sheet(list(map(_trim_column, _parse_csv(text, separator, width))), separator=separator)


def transpose_rows(rows: Sequence[Sequence[str]]) -> Sheet:
    """Converts ragged rows to unnamed columns. Each run of empty columns becomes one."""
    used = {index for row in rows for index, cell in enumerate(row) if cell}
    limits.check_size(len(used), limits.MAX_COLUMNS, "columns")
    retained = sorted(used | {index - 1 for index in used if index})
    rows = [[row[index] for index in retained if index < len(row)] for row in rows]
    return Sheet([_trim_column(pa.array(cells, TEXT)) for cells in zip_longest(*rows)])


def _sample_lines(text: bytes) -> list[str]:
    """Returns the first 200 non-blank lines, or fewer if they are long."""
    lines = (line.decode().rstrip(" \n") for line in io.BytesIO(text) if not line.isspace())
    head = list(islice(lines, 20))
    return head + list(islice(lines, 180 if sum(map(len, head)) < 2**13 else 0)) or [""]


def _score_cell_pattern(pattern: str, lines: list[str]) -> int:
    """Counts the characters in the cells that parse as numbers or dates."""
    text = "\n".join(line[:2000] for line in lines).encode().translate(DIGITS_TO_ONE).decode()
    counts = Counter(cell.strip('" ') for cell in re.findall(pattern, text))
    return sum(len(c) * count for c, count in counts.items() if is_number(c) or is_time_label(c))


def _detect_separator(lines: list[str]) -> str:
    if "," not in lines[0] and all(re.fullmatch(r" *[-+\d.,]+", line) for line in lines[1:]):
        return ";"  # A single column with decimal commas has no comma in its header.
    tail = lines[-30:]
    present = [mark for mark in "\t;|, " if sum(mark in line for line in tail) > len(tail) / 3]
    if len(present) < 2 and present != [" "]:
        return present[0] if present else ","
    marks = [mark for mark in present if mark != " "] or [","]
    scores = {mark: _score_cell_pattern(rf' *"[^"\n]*"|[^{mark}\n]+', tail) for mark in marks}
    best = max(scores, key=scores.__getitem__)
    if best == "," and max(_score_cell_pattern(p, tail) for p in _SPACED_CELLS) > 1.5 * scores[","]:
        return " "
    return best


def _convert_spaces_to_tabs(text: str, sample: list[str]) -> str:
    """Splits space-separated text. Headers and incomplete rows are aligned by position."""
    pattern = re.compile(max(_SPACED_CELLS, key=lambda p: _score_cell_pattern(p, sample)))
    width = mode(len(pattern.findall(line)) for line in sample)
    limits.check_size(width, limits.MAX_COLUMNS, "columns")
    reference = median_low(line for line in sample if len(pattern.findall(line)) == width)
    starts, ends = np.array([match.span() for match in pattern.finditer(reference)]).T
    lines = []
    for line in text.split("\n"):
        cells = pattern.findall(line)
        is_complete = len(cells) == width and len(line) - len(line.lstrip()) < ends[0]
        if not is_complete and "  " in line + reference:
            cells = [""] * width
            for word in re.finditer(r"\S+", line[: ends[-1] + 200]):
                index = (np.minimum(ends, word.end()) - np.maximum(starts, word.start())).argmax()
                cells[index] = f"{cells[index]} {word[0]}".lstrip()
        lines.append("\t".join(cells))
    return "\n".join(lines)


def _parse_csv(text: bytes, separator: str, width: int) -> list[pa.Array]:
    """Parses the rows of `width` cells. The others are padded to one width and parsed again."""
    limits.check_size(width, limits.MAX_COLUMNS, "columns")
    limits.check_size(width * (line_count := text.count(b"\n")), limits.MAX_CELLS, "cells")
    ragged_rows: list[pyarrow.csv.InvalidRow] = []

    def collect_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text if text.endswith(b"\n") else text + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )  # fmt: skip
    row_count = len(table) + len(ragged_rows)
    if row_count < line_count and text.count(b'"') % 2 and row_count < text.rstrip().count(b"\n"):
        number = next(n for n, line in enumerate(text.split(b"\n"), 1) if line.count(b'"') % 2)
        raise UserError(f"line {number:,} opens a quote that is never closed: close or remove it")
    if ragged_rows:
        width = max(row.actual_columns for row in ragged_rows)
        limits.check_size(width * row_count, max(10**7, 10 * len(text)), "cells for its size")
        lines = [row.text + separator * (width - row.actual_columns) for row in ragged_rows]
        padded = "\n".join(re.sub('["\n]', "", s) if s.count('"') % 2 else s for s in lines)
        columns = _parse_csv(f"{padded}\n".encode(), separator, width)
        ragged = pa.table(columns, list(map(str, range(len(columns)))))
        is_ragged = np.isin(np.arange(row_count), [row.number - 1 for row in ragged_rows])
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        table = pa.concat_tables([table, ragged], promote_options="default").take(order)
    return [column.combine_chunks() for column in table.columns]


def _trim_column(cells: pa.Array) -> Column:
    cells = pc.utf8_trim(cells, " \t\n\u00a0\u3000\u200b\u200e\u200f\ufeff")
    is_empty = pc.equal(cells, _EMPTY)
    return Column("", pc.if_else(is_empty, NULL, cells) if is_empty.true_count else cells)
