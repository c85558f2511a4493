"""Selects the id columns of a long table, and assigns each row to a series."""

import re
import unicodedata
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from exf_jax.formatting import format_quoted
from exf_jax.tables.sheet import Column, Indices, Sheet, factorize, format_cell


class RowIds(NamedTuple):
    codes: Indices  # Each row's index in `names`, which is in order of first appearance.
    names: list[str]
    columns: list[Column]


def find_row_ids(
    sheet: Sheet, columns: list[Column], candidates: list[Column], time_codes: Indices | None
) -> RowIds | None:
    """Returns each row's id in `columns`, or else in a selection of `candidates`, if any."""
    columns = columns or _select_id_columns(candidates, time_codes, len(sheet))
    if not columns or (ids := reduce(_combine_ids, map(encode_ids, columns))).names == [""]:
        return None
    if "" in ids.names:
        row = int(np.argmax(ids.codes == ids.names.index("")))
        raise sheet.make_cell_error(row, columns[0], "has no id: fill it in, or pass --id-column")
    return ids if time_codes is None else _merge_spellings(ids, time_codes, sheet)


def encode_ids(column: Column) -> RowIds:
    """Encodes the cells as ids, without a spreadsheet's text guards: '000101 and ="000101"."""
    codes, cells = factorize(column.cells)
    texts = [unicodedata.normalize("NFC", format_cell(cell)) for cell in cells.to_pylist()]
    texts = [re.sub(r"""^="(.*)"$|^'(?=[\d=+@-])""", r"\1", text) for text in texts]
    merged, names = pd.factorize(np.array(texts + [""] * bool(column.cells.null_count), object))
    return RowIds(merged.astype(np.int32)[codes], list(names), [column])


def _combine_ids(left: RowIds, right: RowIds) -> RowIds:
    codes, keys = pd.factorize(left.codes.astype(np.int64) * len(right.names) + right.codes)
    pairs = zip(*np.divmod(keys, len(right.names)), strict=True)
    names = ["/".join(filter(None, (left.names[i], right.names[j]))) for i, j in pairs]
    return RowIds(codes, names, left.columns + right.columns)


def _select_id_columns(
    candidates: list[Column], time_codes: Indices | None, row_count: int
) -> list[Column]:
    """Selects a column named as an id, then as few others as make each series' times unique."""
    selected: list[Column] = []
    keys = np.zeros(row_count, np.int64) if time_codes is None else time_codes.astype(np.int64)
    is_snapshot = row_count <= 4 or (time_codes is not None and not time_codes.any())
    key_count = None
    for column in sorted(candidates, key=lambda c: {"id": 0, "name": 1}.get(c.role or "", 2)):
        is_named = not selected and column.role in ("id", "name" if time_codes is None else "id")
        key_count = None if is_named else key_count or _count_distinct(keys)
        if not is_named and (time_codes is None or key_count == row_count):
            break
        codes, cells = factorize(column.cells)
        if len(cells) > 0.75 * row_count and not (is_named and is_snapshot):
            continue  # The column identifies rows, and not series.
        refined = keys * (len(cells) + 1) + codes + 1
        if is_named:
            selected, keys = [column], refined
        # A few repeated dates are duplicates to report, and not a second series.
        elif (count := _count_distinct(refined)) > 1.15 * (key_count or 0):
            selected.append(column)
            keys, key_count = refined if count == row_count else pd.factorize(refined)[0], count
    return selected


def _count_distinct(keys: Indices) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _merge_spellings(ids: RowIds, time_codes: Indices, sheet: Sheet) -> RowIds:
    """Merges the ids that differ in case, width or a final period, unless they share a time."""
    spellings: dict[str, list[int]] = defaultdict(list)
    for code, name in enumerate(ids.names):
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(code)
    groups = [codes for codes in spellings.values() if len(codes) > 1]
    if not 0 < len(groups) <= 100:
        return ids
    sizes, mapping = np.bincount(ids.codes), np.arange(len(ids.names))
    for group in groups:
        if _count_distinct(time_codes[np.isin(ids.codes, group)]) == sizes[group].sum():
            mapping[group] = main = max(group, key=sizes.__getitem__)
            others = ", ".join(format_quoted(ids.names[code]) for code in group if code != main)
            sheet.notes.append(f"read the id {others} as {format_quoted(ids.names[main])}")
    codes, retained = pd.factorize(mapping[ids.codes])
    return RowIds(codes, [ids.names[code] for code in retained], ids.columns)
