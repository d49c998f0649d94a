"""Encoding of a source's rows as a model's feature matrix, one chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.row_errors import RowErrors
from discrim.datasets.label_normalization import LabelMatcher
from discrim.io.chunk import Chunk
from discrim.io.source import Source
from discrim.io.spelling import compute_label_key, normalize_text
from discrim.preprocessing.encoding import ColumnEncoding
from discrim.preprocessing.preprocessor import Preprocessor

MAX_ENCODED_VALUES = 2**22  # Dummy encoding can multiply a chunk's width by 1,000.


def read_encoded_chunks(
    source: Source, preprocessor: Preprocessor, keep: Sequence[str] = ()
) -> Iterator[tuple[FloatArray, RowErrors, Chunk]]:
    """Yield each chunk's encoded matrix, the errors of its unusable rows (all NaN), and the chunk.

    The `keep` columns are text in ``chunk.frame``, under the names that ``source.find_column`` returns.
    """
    encoder = ChunkEncoder(source, preprocessor)
    text_columns = [*encoder.text_columns, *map(source.find_column, keep)]
    for source_chunk in source.read_chunks(encoder.numeric_columns, text_columns, lenient=True):
        for chunk in source_chunk.split(encoder.max_chunk_rows):
            matrix, row_errors = encoder.encode(chunk)
            if row_errors:
                matrix = matrix.copy()
                matrix[list(row_errors)] = np.nan
            yield matrix, row_errors, chunk


class ChunkEncoder:
    """An preprocessor bound to one source's spellings of its column names and categories."""

    def __init__(self, source: Source, preprocessor: Preprocessor) -> None:
        self.preprocessor, self.source = preprocessor, source
        columns: dict[str, ColumnEncoding] = {}
        for column in preprocessor.required_columns:
            if (name := source.find_column(column.name)) in columns:
                raise InputError(f"Column {name!r} of {source.display_name} matches two of the model's columns.")
            columns[name] = column
        self.numeric_columns = [name for name, column in columns.items() if column.categories is None]
        self.text_columns = {name: column for name, column in columns.items() if column.categories is not None}
        self.model_numeric_names = pd.Index([columns[name].name for name in self.numeric_columns])
        # With other decimal or thousands marks, the reader may parse a missing-value code as a different number.
        reader_masks_codes = set(preprocessor.missing_codes.numbers) <= set(source.number_format.missing_numbers)
        reader_masks_codes &= not preprocessor.missing_codes.by_column
        self.is_passthrough = not self.text_columns and preprocessor.selected is None and reader_masks_codes
        self.is_passthrough &= not preprocessor.transforms
        self.max_chunk_rows = max(MAX_ENCODED_VALUES // len(preprocessor.output_names), 1)

    def encode(self, chunk: Chunk) -> tuple[FloatArray, RowErrors]:
        """Encode a chunk whose numeric columns include `numeric_columns`."""
        values = chunk.numbers[:, : len(self.numeric_columns)]
        if list(chunk.numeric_columns[: len(self.numeric_columns)]) != self.numeric_columns:
            values = chunk.numbers[:, pd.Index(chunk.numeric_columns).get_indexer(pd.Index(self.numeric_columns))]
        if self.is_passthrough and np.isfinite(values).all():
            return values, dict(chunk.row_errors)
        table = pd.DataFrame(values, columns=self.model_numeric_names, copy=False)
        if self.text_columns:
            categoricals = {
                column.name: normalize_labels(chunk.texts[name], self.source, column.categories or ())
                for name, column in self.text_columns.items()
            }
            table = pd.concat([table, pd.DataFrame(categoricals)], axis=1)
        matrix, row_errors = self.preprocessor.encode(table)
        return matrix, row_errors | chunk.row_errors


def is_missing_cell(source: Source, text: str) -> bool:
    """Return whether a text cell is blank or one of the source's missing-value codes."""
    codes, normalized = source.number_format.missing_words, normalize_text(text)
    return not normalized or normalized in codes or (bool(codes) and compute_label_key(text, keep_case=True) in codes)


def normalize_labels(values: pd.Categorical, source: Source, known_labels: Iterable[str]) -> pd.Categorical:
    """Replace a file's spellings with the known labels that they match, and missing values with NaN."""
    match = LabelMatcher(known_labels, source.options.labels) if source.is_file else str
    return map_categories(values, lambda text: None if is_missing_cell(source, text) else match(text))


def map_categories(values: pd.Categorical, convert: Callable[[str], str | None]) -> pd.Categorical:
    codes, categories = pd.Series(map(convert, values.categories), dtype="str").factorize()
    return pd.Categorical.from_codes(np.append(codes, -1)[values.codes], categories)
