"""Prediction from files to CSV, one chunk at a time."""

from collections.abc import Sequence
from typing import BinaryIO

from discrim.core.runtime.errors import InputError
from discrim.datasets.chunk_encoding import ChunkEncoder
from discrim.io.csv_writer import format_csv_rows, write_header
from discrim.io.source import Source
from discrim.models.base import Discriminant
from discrim.streaming.model_input import read_model_input, resolve_preprocessor
from discrim.streaming.row_details import RowDetails
from discrim.streaming.row_prediction import Abstention, predict_row_sets, predict_rows


def predict_files(
    model: Discriminant,
    sources: Sequence[Source],
    keep: Sequence[str],
    abstention: Abstention | None,
    coverage: float | None,
    output: BinaryIO,
    *,
    scores: bool = False,
    explain: bool = False,
) -> int:
    """Write one CSV row per input row, and return the number of rows without a prediction."""
    kept_names = sources[0].find_columns(keep)
    kept_by_source = [(source, [source.find_column(name) for name in kept_names]) for source in sources]
    first_columns = resolve_preprocessor(model, *kept_by_source[0]).columns
    for source, names in kept_by_source:  # Validate every file's columns before writing any output.
        if ChunkEncoder(source, resolve_preprocessor(model, source, names)).preprocessor.columns != first_columns:
            raise InputError(
                "The model's columns are unnamed, so they are matched by index, but "
                f"{source.name} and {sources[0].name} have different headers."
            )
    details = RowDetails(model, [column.name for column in first_columns], scores, explain)
    result_names = ["predicted", *(f"p_{label}" for label in model.classes_.tolist()), "typicality", *details.names]
    result_names += ["note"] if coverage is None else ["note", "set"]  # `output_kinds` expects these to be last.
    pending_header = _rename_kept_columns(kept_names, result_names) + result_names
    unpredicted_count = 0
    for source, names in kept_by_source:
        for matrix, row_errors, chunk in read_model_input(model, source, names, "Predicting", len(details.names)):
            result = predict_rows(model, matrix, row_errors, abstention)
            if pending_header:  # Deferred, so that a file rejected at its first chunk produces no output.
                write_header(output, pending_header)
                pending_header = []
            columns = [result.predicted, *result.probabilities.T, result.typicality]
            columns += [*details.compute_columns(matrix, result), result.notes]
            columns += [] if coverage is None else [predict_row_sets(model, matrix, row_errors, coverage)]
            texts = chunk.texts | chunk.unmasked_texts
            output.write(format_csv_rows([*(texts[name] for name in names), *columns]))
            unpredicted_count += int(result.predicted.isna().sum())
    if pending_header:
        write_header(output, pending_header)
    return unpredicted_count


def _rename_kept_columns(kept_names: Sequence[str], result_names: Sequence[str]) -> list[str]:
    """Prefix each kept name that is also a result name with "input_", repeatedly if that name is in use too."""
    reserved_names, used_names, header = set(result_names), {*kept_names, *result_names}, []
    for name in kept_names:
        unique_name = name
        while name in reserved_names and unique_name in used_names:
            unique_name = f"input_{unique_name}"
        used_names.add(unique_name)
        header.append(unique_name)
    return header
