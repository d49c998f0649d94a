"""Reading of a file as the input of a fitted model."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.progress import track_progress
from discrim.core.runtime.row_errors import RowError, RowErrorKind, RowErrors
from discrim.datasets.chunk_encoding import read_encoded_chunks
from discrim.io.chunk import Chunk
from discrim.io.options import ModelInputOptions, ReadOptions, as_list
from discrim.io.source import Source, open_source
from discrim.models.access import accepts_missing, drop_unused_columns, get_fitted_model
from discrim.models.base import Discriminant
from discrim.models.kernel_fit import KernelFit
from discrim.preprocessing.encoding import ColumnEncoding, MissingValueCodes
from discrim.preprocessing.preprocessor import Preprocessor

MAX_CHUNK_SCORES = 2**20  # Rows times classes. A score takes about 100 bytes while it is formatted as CSV.


def open_source_for_model(model: Discriminant, file: str, options: ReadOptions) -> Source:
    """Open a file with the model's missing-value codes in addition to `options.na`."""
    drop_unused_columns(model)
    codes = MissingValueCodes() if model.encoding_ is None else model.encoding_.missing_codes
    model_options = replace(ModelInputOptions(**asdict(options)), na=[*as_list(options.na), *codes.words])
    source = open_source(file, model_options)
    source.add_missing_codes((name, column_codes.words) for name, column_codes in codes.by_column)
    return source


def read_model_input(
    model: Discriminant, source: Source, keep: Sequence[str], progress_description: str, extra_column_count: int = 0
) -> Iterator[tuple[FloatArray, RowErrors, Chunk]]:
    """Yield the preprocessed rows, the errors of the unusable ones, and the chunk. A usable row may contain NaN.

    Each slice has at most `MAX_CHUNK_SCORES` results: one for each class and `extra_column_count` more in each row.
    """
    max_rows = max(MAX_CHUNK_SCORES // (len(model.classes_) + extra_column_count), 1)
    preprocessor = resolve_preprocessor(model, source, keep)
    encoding = preprocessor.without_transforms
    with track_progress(progress_description, 1) as advance:
        for encoded, encoding_errors, chunk in read_encoded_chunks(source, encoding, keep):
            matrix, domain_errors = preprocessor.apply_transforms(encoded)
            row_errors = domain_errors | encoding_errors
            for row in _find_unscorable_rows(model, matrix).tolist():
                column = encoding.input_names[encoding.output_sources[np.isnan(encoded[row]).argmax()]]
                row_errors.setdefault(row, RowError(RowErrorKind.MISSING, column))
            if len(chunk) <= max_rows:
                yield matrix, row_errors, chunk
                advance(chunk.file_fraction)
                continue
            # `Chunk.split` re-indexes the errors, which include those of the encoding.
            for index, part in enumerate(replace(chunk, row_errors=row_errors).split(max_rows)):
                yield matrix[index * max_rows : (index + 1) * max_rows], part.row_errors, part
                advance(part.file_fraction)


def resolve_preprocessor(model: Discriminant, source: Source, keep: Sequence[str]) -> Preprocessor:
    """Return the model's preprocessor. A model fitted in Python has none, and may have no column names either."""
    if model.encoding_ is not None:
        return model.encoding_
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        names = [name for name in source.columns if name not in keep]
        if len(names) != model.n_features_in_:
            raise InputError(
                f"The model was fitted on {model.n_features_in_} unnamed columns, which are matched by index, "
                f"but {source.name} has {len(names)} columns besides those in --keep."
            )
    return Preprocessor(tuple(ColumnEncoding(name) for name in names))


def _find_unscorable_rows(model: Discriminant, matrix: FloatArray) -> IndexArray:
    """Return the rows with no observed value or, if `model` has no marginal rule, with any missing value."""
    if not (is_missing := np.isnan(matrix)).any():
        return np.arange(0)
    return np.flatnonzero(is_missing.all(axis=1) if _has_marginal_rule(model) else is_missing.any(axis=1))


def _has_marginal_rule(model: Discriminant) -> bool:
    fit = get_fitted_model(model).fit
    if isinstance(fit, KernelFit) and fit.imputer is None:  # It would fill in column means, which must be requested.
        return accepts_missing(model)
    try:
        fit.get_incomplete_row_scorer()
    except InputError:
        return False
    return True
