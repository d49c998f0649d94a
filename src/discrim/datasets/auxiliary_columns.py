"""Reading of identifier and date columns, whose cells never cause an error or the removal of a row."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import IndexArray
from discrim.datasets.chunk_encoding import is_missing_cell, map_categories
from discrim.io.numbers import is_missing_marker
from discrim.io.source import Source
from discrim.io.spelling import compute_label_key


def read_auxiliary_columns(
    source: Source, names: Sequence[str], numeric_columns: Sequence[str], row_count: int
) -> dict[str, pd.Categorical]:
    """Return the first `row_count` cells of the columns `names` as text.

    This is a separate pass, because the text columns of a pass affect the detection of truncation and total rows.
    One of the `numeric_columns` is parsed too, since the fast parser requires one.
    """
    if not names:
        return {}
    notes = list(source.notes)
    numeric_column = [name for name in numeric_columns if name not in names][:1]
    chunks = list(source.read_chunks(numeric_column, names, lenient=True))
    source.notes[:] = notes
    columns = {name: concatenate_categoricals(chunk.texts[name] for chunk in chunks) for name in names}
    indices = np.arange(row_count)
    indices[sum(map(len, chunks)) :] = -1
    return {name: values.take(indices, allow_fill=True) for name, values in columns.items()}


def concatenate_categoricals(parts: Iterable[pd.Categorical]) -> pd.Categorical:
    parts = [part.set_categories(part.categories.astype("str")) for part in parts]
    return pd.api.types.union_categoricals(parts).remove_unused_categories()


def normalize_identifiers(values: pd.Categorical, source: Source) -> pd.Categorical:
    """Merge spellings such as 7 and 7.0, and replace missing-value markers with NaN."""

    def normalize_identifier(text: str) -> str | None:
        key = compute_label_key(text, keep_case=True)
        return None if is_missing_marker(key) or is_missing_cell(source, text) else key

    return map_categories(values, normalize_identifier).remove_unused_categories()


def encode_identifiers(identifiers: pd.Categorical) -> IndexArray:
    """Return group codes in sorted order of the identifiers. Each row with a missing identifier is its own group."""
    codes = identifiers.reorder_categories(identifiers.categories.sort_values()).codes.astype(np.intp)
    codes = np.where(codes < 0, len(identifiers.categories) + np.arange(len(codes)), codes)
    return np.unique_inverse(codes)[1]
