"""The predict command."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from discrim.cli import options
from discrim.cli.console import describe_decision, get_output_stream, print_message
from discrim.core.runtime.errors import InputError
from discrim.io.output_kinds import OutputKind
from discrim.validation.progress_bar import show_progress
lazy from discrim.core.rules.held_out_record import validate_coverage
lazy from discrim.datasets.row_selection import validate_selection
lazy from discrim.io.atomic import replace_atomically
lazy from discrim.io.source import join_read_notes
lazy from discrim.streaming.file_prediction import predict_files
lazy from discrim.streaming.model_input import open_source_for_model
lazy from discrim.streaming.row_details import count_canonical_axes
lazy from discrim.streaming.row_prediction import Abstention

NON_CSV_SUFFIXES = {".xlsx", ".xls", ".ods", ".parquet", ".sav", ".dta", ".json", ".gz", ".zip"}
DEFAULT_MIN_CONFIDENCE, DEFAULT_MIN_TYPICALITY = 0.8, 0.01


def predict(
    model: Path,
    /,
    *files: str,
    output: Path | None = None,
    keep: options.ColumnNames = None,
    priors: options.PriorsOverride = None,
    costs: options.CostsOverride = None,
    abstain: Annotated[list[float] | None, Parameter(consume_multiple=True, negative=())] = None,
    atypical: float | None = None,
    coverage: float | None = None,
    explain: options.Flag = False,
    scores: options.Flag = False,
    read_options: options.ReadOptionGroup = options.DEFAULT_READ_OPTIONS,
) -> None:
    """Write a CSV row for each row of the files: predicted, `p_<class>`..., typicality, note.

    Parameters
    ----------
    model
        A saved model.
    files
        The tables, whose columns are matched by name. A dash is standard input.
    output
        Write here, and not to standard output.
    keep
        Columns to copy into the output, such as an identifier.
    abstain
        Withhold the class of a row that is atypical, or whose confidence is below this value (0.8 if none is given).
    atypical
        Withhold the class of a row whose typicality is below this value (0.01 with --abstain).
    coverage
        Add a column, set, of the classes that cannot be ruled out. It holds the true class at this rate, such as 0.9.
    explain
        Add the runner-up class, and the log odds against it as a baseline plus a contribution from each input column.
    scores
        Add the squared distance from each class, and the canonical scores if the model has canonical axes.
    """
    if not files:
        raise InputError("Specify at least one file to predict.")
    output = None if output == Path("-") else output
    if output is not None and output.suffix.lower() in NON_CSV_SUFFIXES:
        raise InputError(f"Predictions are plain CSV, so --output cannot end in {output.suffix}.")
    options.validate_paths({OutputKind.PREDICTIONS: output}, [model, *files])
    coverage, abstention = None if coverage is None else validate_coverage(coverage, "--coverage"), None
    if abstain is not None or atypical is not None:
        confidences = [0.0] if abstain is None else abstain or [DEFAULT_MIN_CONFIDENCE]
        thresholds = [*confidences, DEFAULT_MIN_TYPICALITY if atypical is None else atypical]
        if len(confidences) > 1 or not all(0 <= threshold <= 1 for threshold in thresholds):
            raise InputError(f"--abstain and --atypical each take one number from 0 to 1, got {abstain=}, {atypical=}.")
        abstention = Abstention(*thresholds)
    estimator = options.load_with_overrides(model, priors, costs)
    with ExitStack() as stack:
        sources = [stack.enter_context(open_source_for_model(estimator, file, read_options)) for file in files]
        validate_selection(sources)
        if output is None:
            # Rows that reach the terminal, directly or through a pipe, would interleave with the progress bar.
            stack.enter_context(show_progress(sys.stdout.seekable() and not sys.stdout.isatty()))
            stream = get_output_stream()
        else:
            stream = stack.enter_context(stack.enter_context(replace_atomically(output)).open("wb"))
        unpredicted_count = predict_files(
            estimator, sources, keep or [], abstention, coverage, stream, scores=scores, explain=explain
        )
    print_message(join_read_notes(sources))
    print_message(describe_decision(estimator))
    if scores and not count_canonical_axes(estimator):
        print_message("This model has no canonical axes, so --scores adds only the squared distances.")
    if unpredicted_count:
        print_message(f"Rows with no prediction: {unpredicted_count:,}. The note column says why.")
