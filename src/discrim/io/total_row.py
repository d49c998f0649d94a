"""Detection and removal of a trailing row of column totals."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import FloatArray
from discrim.io.chunk import Chunk

TOTAL_KEYWORDS = r"(grand |sub)?tota(l|ls|le|al|lt|ux)|sum|summe|summa|suma|soma|somme|gesamt\w*|итого|合計|合计|总计"
TOTAL_PATTERN = re.compile(rf"\W*({TOTAL_KEYWORDS})\W*(\(.*\))?", re.IGNORECASE)
TRAILING_ROWS = 6  # Enough for a total row and the footnotes below it.
# A spreadsheet sums unrounded values, so a row that is labeled as a total gets a looser relative tolerance.
LABELED_TOLERANCE, UNLABELED_TOLERANCE = 5e-3, 1e-9
MIN_ROWS_FOR_TWO_SUMS = 10  # With this many preceding rows, two matching sums are not a coincidence.


def has_total_keyword(cells: Iterable[Any]) -> bool:
    return any(isinstance(cell, str) and not cell[-1:].isdigit() and TOTAL_PATTERN.fullmatch(cell) for cell in cells)


def drop_total_row(chunks: Iterator[Chunk], notes: list[str]) -> Iterator[Chunk]:
    """Yield `chunks` without a trailing row that holds the sums of the preceding rows, and append to `notes`."""
    if (chunk := next(chunks, None)) is None:
        return
    row_count, sums = 0, np.zeros(1)
    for next_chunk in chunks:
        row_count, sums = row_count + len(chunk), sums + _sum_columns(chunk.numbers)
        yield chunk
        chunk = next_chunk
    start = max(len(chunk) - TRAILING_ROWS, 0)
    numeric_indices = (start + np.flatnonzero(~np.isnan(chunk.numbers[start:]).all(axis=1))).tolist()
    labeled_indices = [i for i in numeric_indices if has_total_keyword(chunk.trailing_text_rows[i - len(chunk)])]
    for i in labeled_indices or numeric_indices[-1:]:
        if _is_total_row(chunk, i, bool(labeled_indices), row_count + i, sums + _sum_columns(chunk.numbers[:i])):
            notes.append("left out the total row" + (" and what stands below it" if i < len(chunk) - 1 else ""))
            chunk = chunk.select_rows(np.arange(i))
            break
    else:
        if labeled_indices:
            notes.append("kept a row that says total, since its figures are not the totals")
    if len(chunk):
        yield chunk


def _sum_columns(matrix: FloatArray) -> FloatArray:
    with np.errstate(over="ignore", invalid="ignore"):
        sums = matrix.sum(axis=0)
        return np.asarray(np.nansum(matrix, axis=0) if np.isnan(sums).any() else sums)


def _is_total_row(chunk: Chunk, index: int, is_labeled: bool, preceding_count: int, sums: FloatArray) -> bool:
    is_present = ~np.isnan(chunk.numbers[index])
    values = chunk.numbers[index, is_present]
    rtol = LABELED_TOLERANCE if is_labeled else UNLABELED_TOLERANCE
    atol = UNLABELED_TOLERANCE * np.abs(values).max()
    if preceding_count < 2 or not np.allclose(values, sums[is_present], rtol=rtol, atol=atol):
        return False
    if is_labeled:
        return bool(values.any())
    # Without a keyword, require more matching sums than occur by chance, as in the column 1, 2, 3.
    has_empty_text = any(pd.isna(column[index]) for column in chunk.texts.values())
    evidence_count = has_empty_text + (preceding_count >= MIN_ROWS_FOR_TWO_SUMS)
    return evidence_count > 0 and evidence_count + int(np.count_nonzero(values)) >= 3
