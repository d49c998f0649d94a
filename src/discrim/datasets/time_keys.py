"""Conversion of date and timestamp columns to sort keys."""

import re
from itertools import compress, product

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import FloatArray
from discrim.datasets.column_roles import DATE, DATE_NAME, MONTH
from discrim.io.source import Source

MIN_PARSED_FRACTION = 0.95
MAX_FREE_FORM_DATES = 20_000  # Dates with month names are parsed one at a time.
SAMPLE_CELLS = 20
DATE_FORMATS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "")
TIME_FORMATS = ("", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")


def find_date_columns(source: Source) -> list[str]:
    """Return the columns that have a date dtype or a date's name, or whose first values are mostly dates."""
    dtype_kinds = {
        name: dtype.kind for name, dtype in zip(source.head.columns.tolist(), source.head.dtypes, strict=True)
    }
    dates = {name for name, kind in dtype_kinds.items() if kind in "mM" or DATE_NAME.search(name)}
    text_columns = [name for name, kind in dtype_kinds.items() if kind == "O"]
    samples = source.head.iloc[:: max(len(source.head) // SAMPLE_CELLS, 1)][text_columns].to_numpy(object)
    has_text = source.number_format.parse_cells(samples.ravel())[1].reshape(samples.shape).any(axis=0)
    for name, sample in zip(compress(text_columns, has_text), samples.T[has_text], strict=True):
        cells = [text for cell in sample[~pd.isna(sample)] if (text := str(cell).strip())]
        if cells and 2 * sum(bool(DATE.fullmatch(cell)) for cell in cells) > len(cells):
            dates.add(name)
    return [name for name in source.columns if name in dates]


def compute_time_keys(values: pd.Categorical, source: Source) -> FloatArray | None:
    """Return a sort key for each cell, NaN if it is missing, or None if the order is unknown or ambiguous."""
    if not len(values.categories):
        return None
    texts = pd.Series(values.categories).str.strip()
    has_digit = texts.str.contains(r"\d").to_numpy(bool)
    if has_digit.sum() < 2 or (parsed := _parse_times(texts[has_digit], source)) is None:
        return None
    keys = np.full(len(texts) + 1, np.nan)  # Code -1 is an empty cell.
    keys[np.flatnonzero(has_digit)] = parsed
    return np.asarray(keys[values.codes])


def _parse_times(texts: pd.Series, source: Source) -> FloatArray | None:
    sample = texts.iloc[:: max(len(texts) // SAMPLE_CELLS, 1)]
    if np.isfinite(source.number_format.parse_cells(sample.to_numpy(object))[0]).mean() > 0.5:
        return np.asarray(source.number_format.parse_cells(texts.to_numpy(object))[0])  # Serial days or epoch seconds.
    if sample.str.match(r"-?\d+ days ").all():
        return np.asarray(pd.to_timedelta(texts, errors="coerce").dt.total_seconds())
    if sample.str.match(r"\d{4}-").mean() > 0.5:
        formats = ["ISO8601"]
    elif sample.map(re.compile(MONTH, re.IGNORECASE).search).notna().mean() > 0.5:
        formats = ["mixed"] if len(texts) <= MAX_FREE_FORM_DATES else []
        texts = texts.str.replace(r"\s+[A-Z]{3,4}$", "", regex=True)  # Time zone abbreviations are ambiguous.
    else:
        texts = texts.str.replace(r"^(\d+)[-./年](\d+)[-./月](\d+)日?[T ,]*", r"\1/\2/\3 ", regex=True).str.strip()
        formats = [text for parts in product(DATE_FORMATS, TIME_FORMATS) if (text := " ".join(parts).strip())]
        formats = [text for text in formats if np.isfinite(_parse_seconds(texts[sample.index], text)).any()]
    parses = [_parse_seconds(texts, text) for text in formats]
    max_count = max((np.isfinite(seconds).sum() for seconds in parses), default=0)
    if max_count < MIN_PARSED_FRACTION * len(texts):
        return None
    first, *others = (seconds for seconds in parses if np.isfinite(seconds).sum() == max_count)
    is_unambiguous = all(np.array_equal(first.argsort(stable=True), other.argsort(stable=True)) for other in others)
    return first if is_unambiguous else None


def _parse_seconds(texts: pd.Series, time_format: str) -> FloatArray:
    times = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True).dt.tz_localize(None).to_numpy()
    return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
