"""Labeled files of any size as streams of labeled data, with the column roles that `analyze` would infer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import encode_labels
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.progress import ProgressCallback, track_progress
from discrim.datasets.chunk_encoding import ChunkEncoder
from discrim.datasets.column_roles import ColumnRoles, assign_roles
from discrim.datasets.label_normalization import reject_unique_labels
from discrim.datasets.loading import wrap_source_matrix
from discrim.datasets.row_selection import validate_selection
from discrim.datasets.table_statistics import TableStatistics
from discrim.io.chunk import Chunk
from discrim.io.options import ReadOptions, as_list
from discrim.io.source import Source, open_source
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.preprocessing.transforms import DOMAIN_ADVICE


@dataclass(frozen=True, slots=True, eq=False)
class FilePass:
    """One pass over one file, in this process or on a Dask worker."""

    index: int
    statistics: TableStatistics
    advance: ProgressCallback

    def read_chunks(self) -> Iterator[tuple[Chunk, ColumnRoles]]:
        """Yield the usable rows, and the roles under this file's column names."""
        source = self.statistics.source
        roles = self.statistics.roles.resolve_names(source)
        for chunk in source.read_chunks(roles.numeric_columns, roles.text_columns):
            yield self.statistics.filter_chunk(chunk, roles), roles
            self.advance(chunk.file_fraction)

    def read_labeled_data(self, preprocessor: Preprocessor) -> Iterator[LabeledData]:
        """Yield the same rows, preprocessed. The classes of a chunk are the label spellings that occur in it."""
        encoder = ChunkEncoder(self.statistics.source, preprocessor.without_transforms)
        for source_chunk, roles in self.read_chunks():
            for chunk in source_chunk.split(encoder.max_chunk_rows):
                matrix, row_errors = preprocessor.apply_transforms(encoder.encode(chunk)[0])
                if row_errors:
                    location = f"Row {chunk.row_numbers[min(row_errors)]} of {encoder.source.display_name}"
                    raise InputError(f"{location} has {row_errors[min(row_errors)]}. {DOMAIN_ADVICE}")
                rows = wrap_source_matrix(encoder.source, preprocessor, matrix)
                labels = chunk.texts[roles.label]
                category_indices, codes = encode_labels(labels.codes)
                classes, class_indices = encode_labels(np.asarray(labels.categories[category_indices], dtype=object))
                weights = None if roles.weights is None else chunk.numbers[:, -1].copy()
                yield LabeledData(rows, classes, class_indices[codes], weights)


class TrainingFiles:
    """Open training files. With a Dask `client`, its workers read them, and this process reads only the first rows.

    Attributes
    ----------
    preprocessor : Preprocessor
        If any feature is categorical, building it takes a pass over all the files.
    statistics : TableStatistics
        The counts of the most recent pass.
    """

    def __init__(self, paths: Sequence[Any], sources: list[Source], statistics: TableStatistics, client: Any) -> None:
        self.paths, self.sources, self.statistics, self.client = paths, sources, statistics, client
        if statistics.roles.categorical:
            sum(self.map_files(_count_rows, "Finding the categories"))
        self.preprocessor = self.statistics.build_preprocessor()

    def map_files[T](self, task: Callable[[FilePass], T], progress_description: str) -> Iterator[T]:
        """Yield the result of `task` for each file, in order, and then replace `statistics`."""
        total = TableStatistics(self.statistics.source, self.statistics.roles, self.statistics.should_fill)
        with track_progress(progress_description, len(self.sources)) as advance:
            for result, file_statistics in self._run_tasks(task, advance):
                total.merge(file_statistics)
                yield result
        total.require_rows()
        if total.roles.weights is None:
            reject_unique_labels(total.label_counts, total.roles.label)
        self.statistics = total
        self.sources[0].notes.extend(total.describe_kept_markers())

    def _run_tasks[T](
        self, task: Callable[[FilePass], T], advance: ProgressCallback
    ) -> Iterator[tuple[T, TableStatistics]]:
        if self.client is None:
            for index, source in enumerate(self.sources):
                statistics = TableStatistics(source, self.statistics.roles, self.statistics.should_fill)
                yield task(FilePass(index, statistics, advance)), statistics
            return
        paths = [str(Path(path).resolve()) for path in self.paths]
        worker_task = partial(
            _run_on_worker, task, self.statistics.roles, self.statistics.should_fill, self.sources[0].options
        )
        futures = self.client.map(worker_task, range(len(paths)), paths, pure=False)
        for source, future in zip(self.sources, futures, strict=True):
            result, statistics, notes = future.result()
            source.notes.extend(notes)
            advance(1)
            yield result, statistics


@contextmanager
def open_training_files(
    paths: Sequence[Any],
    label: str | Sequence[str],
    features: Any = None,
    ignore: Any = None,
    weights: str | None = None,
    options: ReadOptions | None = None,
    client: Any = None,
    should_fill: bool = False,
) -> Iterator[TrainingFiles]:
    """Open one or more files, and infer the column roles from the first rows of the first non-empty file.

    With `should_fill`, incomplete rows are kept, with NaN for their missing values.
    """
    if client is not None and "-" in paths:
        raise InputError("With --scheduler, the workers cannot read standard input ('-'). Specify a file.")
    with ExitStack() as stack:  # Standard input and workbooks are held in temporary files.
        sources = [stack.enter_context(open_source(path, options)) for path in paths]
        validate_selection(sources)
        first_source, *fallbacks = [source for source in sources if len(source.head)] or sources
        roles = assign_roles(first_source, label, features, ignore, weights, None, fallbacks)
        for source in sources:
            roles.resolve_names(source)  # Report a missing column before the first pass.
            if weights is None:
                _require_same_stored_weights(source, roles, [*as_list(features), *as_list(ignore), *as_list(label)])
        yield TrainingFiles(paths, sources, TableStatistics(first_source, roles, should_fill), client)


def _require_same_stored_weights(source: Source, roles: ColumnRoles, named_columns: list[str]) -> None:
    """Raise InputError if `source` has a WEIGHT BY variable that is neither the weights nor in `named_columns`."""
    if (column := source.weight_column) is None:
        return
    names = [roles.weights or "", *named_columns, *",".join(named_columns).split(",")]
    if not any(source.has_column(name) and source.find_column(name) == column for name in names):
        raise InputError(
            f"{source.display_name} has the WEIGHT BY variable {column!r}, but the first file does not. "
            "Name it in --weights or --ignore."
        )


def _run_on_worker[T](
    task: Callable[[FilePass], T], roles: ColumnRoles, should_fill: bool, options: ReadOptions, index: int, path: str
) -> tuple[T, TableStatistics, list[str]]:
    with open_source(path, options) as source:
        statistics = TableStatistics(source, roles, should_fill)
        result = task(FilePass(index, statistics, lambda amount: None))
        del statistics.source  # Only the counts are serialized.
        return result, statistics, list(source.notes)


def _count_rows(file: FilePass) -> int:
    return sum(len(chunk) for chunk, _ in file.read_chunks())
