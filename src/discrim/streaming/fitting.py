"""Fitting of a model to files, one chunk at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import encode_labels
from discrim.core.data.reservoir import ReservoirSample, merge_reservoirs
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.threads import limit_blas_threads
from discrim.datasets.label_normalization import match_label_keys, parse_integer_label
from discrim.models.access import fit_chunks, set_fitted_model
from discrim.models.chunks import merge_in_order
from discrim.monitoring.profiling import attach_profile
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.streaming.training_files import FilePass, TrainingFiles
from discrim.validation.weights import resolve_weights
lazy from discrim.streaming.transform_trial import choose_transforms

MAX_CHUNKS_PER_FILE = 2**32  # Gives each file a disjoint range of chunk indices.


def fit_files(
    model: Any,
    files: TrainingFiles,
    priors: Any,
    costs: Any,
    weight_type: str | None = None,
    transform: str | Sequence[str] = "none",
) -> list[Finding]:
    """Fit `model` in place, and attach its preprocessor and drift profile. Return the findings about transforms."""
    with suppress(_ColumnsExcludedError):
        return _fit_columns(model, files, priors, costs, weight_type, transform)
    files.preprocessor = files.statistics.build_preprocessor()
    return _fit_columns(model, files, priors, costs, weight_type, transform)


class _ColumnsExcludedError(Exception):
    """A full pass found columns without an observed value in the labeled rows, so the fit must restart."""


def _fit_columns(
    model: Any, files: TrainingFiles, priors: Any, costs: Any, weight_type: str | None, transform: str | Sequence[str]
) -> list[Finding]:
    preprocessor, findings = files.preprocessor.with_transform(transform), []
    chunks = FileChunks(files, preprocessor, weight_type)
    has_missing_parameter = "missing" in model.get_params()
    if has_missing_parameter:  # Even if rows are dropped, so that a kernel rule stores what incomplete rows need.
        model.set_params(missing="fill")
    with suppress_assumption_warnings():  # They are reported as findings.
        if preprocessor.learns_transforms:
            chunks.preprocessor = files.preprocessor
            sample = chunks.reduce(ReservoirSample.from_chunk, merge_reservoirs).data
            chunks.preprocessor, finding = choose_transforms(model, preprocessor, sample)
            findings.append(finding)
        fit, reservoir_data = fit_chunks(model, chunks, with_reservoir=True)
        fit = fit.run_diagnostics()
    model.set_params(priors=match_label_keys(priors, fit.classes), costs=match_label_keys(costs, fit.classes))
    if has_missing_parameter and not files.statistics.should_fill:
        model.set_params(missing="error")
    assert reservoir_data is not None
    attach_profile(set_fitted_model(model, fit, chunks.preprocessor), reservoir_data)
    return findings


@dataclass(eq=False)
class FileChunks:
    """The chunks of the training files, with normalized labels.

    The label mapping is known only after a full pass. The first pass assumes that each spelling
    is a separate class, and is repeated in the rare case that the assumption fails.
    """

    files: TrainingFiles
    preprocessor: Preprocessor
    weight_type: str | None
    label_mapping: Mapping[str, Any] | None = None

    def reduce[T](self, summarize: Callable[[LabeledData, int], T], merge: Callable[[Sequence[T]], T]) -> T:
        def run_pass(parse_label: Callable[[str], Any]) -> T | None:
            task = partial(_reduce_file, self.preprocessor, parse_label, self.weight_type, summarize, merge)
            return merge_in_order(self.files.map_files(task, "Fitting"), merge)

        if self.label_mapping is None:
            first_labels = self.files.statistics.source.head[self.files.statistics.roles.label].dropna()
            are_integers = all(parse_integer_label(str(label)) is not None for label in first_labels)
            guess_label: Callable[[str], Any] = parse_integer_label if are_integers else str
            result = run_pass(guess_label)
            if len(self.files.statistics.build_preprocessor().columns) < len(self.preprocessor.columns):
                raise _ColumnsExcludedError
            mapping = self.label_mapping = self.files.statistics.build_label_mapping()
            if result is not None and all(guess_label(spelling) == label for spelling, label in mapping.items()):
                return result
        result = run_pass(self.label_mapping.__getitem__)
        assert result is not None  # `map_files` raises if no row is usable.
        return result


def _reduce_file[T](
    preprocessor: Preprocessor,
    parse_label: Callable[[str], Any],
    weight_type: str | None,
    summarize: Callable[[LabeledData, int], T],
    merge: Callable[[Sequence[T]], T],
    file: FilePass,
) -> T | None:
    def summarize_chunks() -> Iterator[T]:
        for chunk_index, data in enumerate(file.read_labeled_data(preprocessor), file.index * MAX_CHUNKS_PER_FILE):
            labels = list(map(parse_label, data.classes.tolist()))
            if None not in labels:  # Otherwise the labels are not all integers, and the pass will be repeated.
                classes, class_indices = encode_labels(np.array(labels, dtype=object))
                # A fit states no interval, so whole-number weights without a type are frequencies.
                weights = resolve_weights(data.weights, weight_type, "--weights") if weight_type else data.weights
                yield summarize(LabeledData(data.rows, classes, class_indices[data.codes], weights), chunk_index)

    with limit_blas_threads():  # The other cores are parsing.
        return merge_in_order(summarize_chunks(), merge)
