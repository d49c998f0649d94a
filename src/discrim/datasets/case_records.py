"""Row identifiers and the rows that are not training rows, for casewise output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.findings import format_labels
from discrim.datasets.auxiliary_columns import read_auxiliary_columns
from discrim.datasets.chunk_encoding import ChunkEncoder
from discrim.datasets.column_roles import COUNTER_NAME, ID_NAME, ColumnKind, ColumnRoles
from discrim.datasets.table_statistics import TableStatistics
from discrim.io.chunk import Chunk
from discrim.io.source import Source
from discrim.preprocessing.preprocessor import Preprocessor

IDENTIFIER_KINDS = (ColumnKind.IDENTIFIERS, ColumnKind.ROW_NAMES, ColumnKind.ROW_NUMBERS)


@dataclass(frozen=True, slots=True, eq=False)
class CaseRecords:
    """Every row that was read is in exactly one of: the data set, the unlabeled rows, and the dropped rows."""

    row_numbers: IndexArray  # Ascending, of all the rows that were read.
    id_column: str | None
    ids: pd.Categorical | None  # The text of `id_column`, for each of `row_numbers`.
    unlabeled_rows: FloatArray  # (m, encoded columns), with NaN for a missing value.
    unlabeled_row_numbers: IndexArray
    dropped_reasons: dict[int, str]  # By ascending row number.

    def get_ids(self, row_numbers: Iterable[int]) -> Array | None:
        """Return the identifiers of any rows as strings, with "" for an empty cell, or None without `id_column`."""
        if self.ids is None:
            return None
        codes = self.ids.codes[self.row_numbers.searchsorted(np.fromiter(row_numbers, np.intp))]
        return np.asarray(np.array([*self.ids.categories, ""], dtype=object)[codes])


class CaseCollector:
    """Retains the rows that `statistics` does not use. All calls but `build_records` need the source to be open."""

    def __init__(self, statistics: TableStatistics) -> None:
        self.statistics = statistics
        self.id_column: str | None = None
        self.ids: pd.Categorical | None = None
        self._row_numbers, self._unlabeled_chunks = list[IndexArray](), list[Chunk]()
        self._reasons: dict[int, str] = {}

    def collect_rows(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield `chunks` unchanged, and then read the identifiers."""
        source, roles = self.statistics.source, self.statistics.roles
        for chunk in chunks:
            self._row_numbers.append(chunk.row_numbers)
            self._collect_chunk(chunk)
            yield chunk
        if (name := find_id_column(source, roles)) is not None:
            row_count = sum(map(len, self._row_numbers))
            self.id_column, self.ids = (
                name,
                read_auxiliary_columns(source, [name], roles.numeric_columns, row_count)[name],
            )

    def build_records(self, preprocessor: Preprocessor) -> CaseRecords:
        """Encode the unlabeled rows with a `preprocessor` that does not impute."""
        encoder, reasons = ChunkEncoder(self.statistics.source, preprocessor), dict(self._reasons)
        matrices, row_numbers = (
            [np.empty((0, len(preprocessor.output_names)))],
            list[IndexArray]([np.empty(0, np.intp)]),
        )
        for chunk in self._unlabeled_chunks:
            matrix, masks = encoder.encode(chunk)[0], self.statistics.find_missing_masks(chunk, self.statistics.roles)
            for name, column in encoder.text_columns.items():
                output = preprocessor.output_sources.searchsorted(preprocessor.columns.index(column))
                for row in np.flatnonzero(np.isnan(matrix[:, output]) & ~masks.get(name, np.False_)):
                    reason = f"unlabeled, with the unseen category {chunk.texts[name][row]!r} in column {name!r}"
                    reasons.setdefault(int(chunk.row_numbers[row]), reason)
            for number in chunk.row_numbers[np.isnan(matrix).all(axis=1)].tolist():
                reasons.setdefault(number, "unlabeled, with no observed measurement")
            is_kept = np.array([number not in reasons for number in chunk.row_numbers.tolist()])
            matrices.append(matrix[is_kept])
            row_numbers.append(chunk.row_numbers[is_kept])
        return CaseRecords(
            np.concatenate(self._row_numbers),
            self.id_column,
            self.ids,
            np.concatenate(matrices),
            np.concatenate(row_numbers),
            dict(sorted(reasons.items())),
        )

    def _collect_chunk(self, chunk: Chunk) -> None:
        statistics, roles = self.statistics, self.statistics.roles
        masks = statistics.find_missing_masks(chunk, roles)
        is_unlabeled = masks.pop(roles.label, np.zeros(len(chunk), dtype=bool))
        if is_unlabeled.any():
            self._unlabeled_chunks.append(chunk.select_rows(np.flatnonzero(is_unlabeled)))
        if drop_masks := statistics.select_drop_masks(masks):
            names, is_cause = np.array(list(drop_masks), dtype=object), np.column_stack(list(drop_masks.values()))
            for row in np.flatnonzero(is_cause.any(axis=1) & ~is_unlabeled):
                self._reasons[int(chunk.row_numbers[row])] = f"missing value in {format_labels(names[is_cause[row]])}"
        for number in chunk.row_numbers[statistics.find_blank_rows(masks, len(chunk)) & ~is_unlabeled].tolist():
            self._reasons[number] = "no observed measurement"


def find_id_column(source: Source, roles: ColumnRoles) -> str | None:
    """Return the identifier column that has the most distinct values in the first rows, if there is one."""
    used = {*roles.features, roles.label, *roles.label_columns, roles.weights}
    unused = [name for name in source.columns if name not in used]
    candidates = [
        *filter(ID_NAME.search, unused),
        *(name for kind in IDENTIFIER_KINDS for name in unused if roles.excluded.get(name) == kind),
        *(name for name in unused if name == roles.groups or COUNTER_NAME.search(name)),
    ]
    return max(candidates, key=lambda name: source.head[name].astype("str").nunique(), default=None)
