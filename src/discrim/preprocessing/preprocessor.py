"""The steps from a table to a rule's features: encoding, transforms and column selection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import DenseMatrix, FeatureMatrix, select_column_metadata
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.masks import fill_masked
from discrim.core.missing.moments import compute_em_moments
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.row_errors import RowError, RowErrorKind, RowErrors
from discrim.preprocessing.encoding import ColumnEncoding, MissingValueCodes, convert_to_pandas
from discrim.preprocessing.transform_learning import learn_transforms
from discrim.preprocessing.transforms import DOMAIN_ADVICE, NamedTransform, Transform, parse_transforms
from discrim.stats.stepwise import Threshold, select_stepwise

DEFAULT_F_ENTER, DEFAULT_F_REMOVE = 3.84, 2.71


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The encoding is fixed. Automatic transforms and selection are learned, so each fold refits them.

    A missing value passes through as NaN, for the estimator to use or refuse.
    """

    columns: tuple[ColumnEncoding, ...]
    missing_codes: MissingValueCodes = field(default_factory=MissingValueCodes)
    fill_values: tuple[float, ...] | None = None  # The means that release 0.1 imputed. Only drift tests use them.
    selected: tuple[int, ...] | None = None  # Sorted indices of the encoded columns chosen stepwise.
    transforms: tuple[Transform, ...] = ()  # Of disjoint sets of numeric columns. They precede the selection.
    learns_transforms: bool = False  # Whether `refit` learns transforms for the columns without a named one.

    def with_transform(self, transform: str | Sequence[str]) -> Preprocessor:
        """Replace the transforms by those of the `transform` option. "auto" learns nothing until `refit`."""
        transforms, learns_transforms = parse_transforms(transform, self.columns)
        return replace(self, transforms=transforms, learns_transforms=learns_transforms)

    @property
    def is_learned(self) -> bool:
        """Whether a fold must call `refit` and `transform`, and cannot use the encoded rows as they are.

        That includes named transforms, which `refit` applies although it learns nothing for them.
        """
        return self.learns_transforms or bool(self.transforms) or self.selected is not None

    @property
    def transform_names(self) -> dict[str, str]:
        """The name of the transform of each transformed column that the model reads, in column order."""
        names = {column: step.name for step in self.transforms for column in step.columns}
        return {column.name: names[column.name] for column in self.required_columns if column.name in names}

    @cached_property
    def without_transforms(self) -> Preprocessor:
        """The steps before the transforms. It selects the outputs' columns and every part of their compositions."""
        if not self.transforms:
            return self
        selected = None
        if self.selected is not None:
            compositions = (self._find_encoded_indices(step) for step in self.transforms if step.is_composition)
            parts = {*indices.tolist() for indices in compositions if np.isin(indices, self.selected).any()}
            selected = tuple(sorted({*self.selected, *parts}))
        return replace(self, selected=selected, transforms=(), learns_transforms=False)

    @cached_property
    def input_names(self) -> Array:
        return np.array([column.name for column in self.columns], dtype=object)

    @cached_property
    def output_names(self) -> Array:
        names = [*column.encoded_names for column in self.columns]
        return np.asarray(np.array(names, dtype=object).take(self.output_indices))

    @cached_property
    def output_indices(self) -> IndexArray:
        """The index of each output among the encoded columns."""
        return np.arange(len(self._source_indices)) if self.selected is None else np.array(self.selected)

    @cached_property
    def output_sources(self) -> IndexArray:
        """The index in `columns` of each output's input column."""
        return self._source_indices[self.output_indices]

    @cached_property
    def output_offsets(self) -> IndexArray:
        """The index of each output among the encoded columns of its input column."""
        return self.output_indices - self._source_indices.searchsorted(self.output_sources)

    @cached_property
    def required_columns(self) -> list[ColumnEncoding]:
        return [self.columns[index] for index in np.unique(self.without_transforms.output_sources)]

    @cached_property
    def categorical_columns(self) -> IndexArray:
        """The indices of the outputs that are category indicators."""
        return np.flatnonzero([self.columns[index].categories is not None for index in self.output_sources])

    def refit(self, data: LabeledData) -> tuple[Preprocessor, LabeledData]:
        """Learn this preprocessor's steps again from encoded `data`. Also return the transformed data."""
        fitted = self if self.fill_values is None else replace(self, fill_values=None)
        if self.learns_transforms:
            fitted = fitted._learn_transforms(data)
        if self.selected is not None:
            transformed = replace(data, rows=replace(fitted, selected=None).transform(data.rows))
            moments = compute_em_moments(transformed, by_class=False)
            selection = select_stepwise(moments, Threshold(DEFAULT_F_ENTER), Threshold(DEFAULT_F_REMOVE), "both")
            fitted = replace(fitted, selected=tuple(sorted(map(int, selection.columns))))
        return fitted, replace(data, rows=fitted.transform(data.rows))

    def transform(self, rows: FeatureMatrix) -> FeatureMatrix:
        """Apply the transforms and selection to a matrix of all the encoded columns."""
        if self.transforms:
            matrix, row_errors = self.apply_transforms(self.without_transforms.transform(rows).read_dense())
            if row_errors:
                raise InputError(f"The data have {row_errors[min(row_errors)]}. {DOMAIN_ADVICE}")
            metadata = rows.names, rows.rounding_error, rows.categorical_columns
            return DenseMatrix(matrix, *select_column_metadata(*metadata, self.output_indices))
        return rows if self.selected is None else rows.select_columns(self.output_indices)

    def apply_transforms(self, matrix: FloatArray) -> tuple[FloatArray, RowErrors]:
        """Map the outputs of `without_transforms` to the outputs. Also return the errors of invalid rows."""
        if not self.transforms:
            return matrix, {}
        input_indices, row_errors = self.without_transforms.output_indices, dict[int, RowError]()
        if self.selected is None:
            result = np.array(matrix, order="F")
        else:  # The columns that were not read are missing.
            result = np.full((len(matrix), len(self._source_indices)), np.nan, order="F")
            result[:, input_indices] = matrix
        for step in self.transforms:
            values = result[:, indices := self._find_encoded_indices(step)]
            is_invalid = step.find_invalid_values(values)
            for row in np.flatnonzero(is_invalid.any(axis=1)).tolist():
                column = int(is_invalid[row].argmax())
                error = RowError(
                    RowErrorKind.OUTSIDE_DOMAIN, step.columns[column], f"{values[row, column]:g}", step.name
                )
                row_errors.setdefault(row, error)
            result[:, indices] = step.apply(values)
        return result if self.selected is None else result[:, self.output_indices], row_errors

    def transform_table(self, X: Any, for_training: bool = False) -> FeatureMatrix:
        """Apply every step to a table by column name, or to an array by column order.

        `for_training` stops after encoding, which gives the input of `refit` and `transform`.
        """
        if isinstance(X, FeatureMatrix):
            return X
        steps = replace(self, selected=None, transforms=()) if for_training else self
        matrix, row_errors = steps.encode(steps._convert_input(X))
        if row_errors:
            raise InputError(f"X has {row_errors[min(row_errors)]} at row {min(row_errors)} (counting from 0).")
        return steps.wrap_matrix(matrix)

    def accepts_training_table(self, X: Any) -> bool:
        """Whether X has every input column."""
        if hasattr(X, "columns"):
            return set(self.input_names) <= set(map(str, getattr(X, "column_names", X.columns)))
        return not isinstance(X, FeatureMatrix) and np.shape(X)[1:] == (len(self.columns),)

    def encode(self, table: Any) -> tuple[FloatArray, RowErrors]:
        """Return the outputs for a pandas table, with NaN for missing values, and the errors of invalid rows."""
        if self.transforms:
            matrix, encoding_errors = self.without_transforms.encode(table)
            matrix, domain_errors = self.apply_transforms(matrix)
            return matrix, domain_errors | encoding_errors
        if not (self.missing_codes.words or self.missing_codes.by_column) and not len(self.categorical_columns):
            matrix = as_feature_matrix(table[self.output_names.tolist()]).read_dense()
            if not np.isinf(matrix).any():
                return matrix, {}
        matrix, row_errors = np.empty((len(table), len(self.output_names)), order="F"), dict[int, RowError]()
        for index in self._encode_numeric_columns(table, matrix):
            column, outputs = self.columns[index], np.flatnonzero(self.output_sources == index)
            numbers, is_unseen = column.encode(table[column.name], self.missing_codes.select_column(column.name))
            matrix[:, outputs] = numbers[:, self.output_offsets[outputs]]
            for row in np.flatnonzero(np.isinf(numbers[:, 0]) | is_unseen).tolist():
                error = RowError(RowErrorKind.INFINITE, column.name)
                if is_unseen[row]:
                    error = RowError(RowErrorKind.UNSEEN_CATEGORY, column.name, repr(str(table[column.name].iloc[row])))
                row_errors.setdefault(row, error)
        return matrix, row_errors

    def wrap_matrix(self, matrix: FloatArray) -> FeatureMatrix:
        """Attach the outputs' metadata to a result of `encode`."""
        categorical_columns = self.categorical_columns if len(self.categorical_columns) else None
        return DenseMatrix(matrix, self.output_names, categorical_columns=categorical_columns)

    @cached_property
    def _source_indices(self) -> IndexArray:
        return np.repeat(np.arange(len(self.columns)), [len(column.encoded_names) for column in self.columns])

    @cached_property
    def _numeric_indices(self) -> dict[str, int]:
        """The index of each numeric column among the encoded columns."""
        indices = self._source_indices.searchsorted(np.arange(len(self.columns))).tolist()
        return {
            column.name: index for column, index in zip(self.columns, indices, strict=True) if column.categories is None
        }

    def _encode_numeric_columns(self, table: Any, matrix: FloatArray) -> list[int]:
        """Write the plain numeric columns of `table` to `matrix` at once, and return the other columns' indices."""
        names = self.input_names[self.output_sources]
        dtypes = zip(table.columns.tolist(), table.dtypes.tolist(), strict=True)
        plain_names = {name for name, dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fiub"}
        plain_names -= {name for name, _ in self.missing_codes.by_column}
        is_plain = np.array([name in plain_names and table.columns.is_unique for name in names], dtype=bool)
        is_plain[self.categorical_columns] = False
        values = table[names[is_plain].tolist()].to_numpy(np.float64)
        matrix[:, is_plain] = np.where(np.isin(values, self.missing_codes.numbers), np.nan, values)
        is_plain[is_plain] = ~np.isinf(values).any(axis=0)
        return list(np.unique(self.output_sources[~is_plain]).tolist())

    def _find_encoded_indices(self, step: Transform) -> IndexArray:
        return np.array([self._numeric_indices[name] for name in step.columns])

    def _learn_transforms(self, data: LabeledData) -> Preprocessor:
        named = tuple(step for step in self.transforms if isinstance(step, NamedTransform))
        named_columns = {*step.columns for step in named}
        indices = {name: index for name, index in self._numeric_indices.items() if name not in named_columns}
        learned = learn_transforms(
            data, np.array([*indices.values()], dtype=np.intp), np.array([*indices], dtype=object)
        )
        return replace(self, transforms=named + learned)

    def _convert_input(self, X: Any) -> pd.DataFrame:
        if hasattr(X, "columns"):
            table = convert_to_pandas(X)
            if absent := [column.name for column in self.required_columns if column.name not in table.columns]:
                raise InputError(f"X lacks columns that the model needs: {format_labels(absent)}.")
            return table
        array = np.asarray(
            X.toarray() if hasattr(X, "toarray") else fill_masked(X), None if hasattr(X, "dtype") else object
        )
        if array.shape[1:] != (len(self.columns),):
            raise InputError(
                f"X has the shape {array.shape}, but the model takes the {len(self.columns)} columns "
                f"{format_labels(self.input_names)}."
            )
        return pd.DataFrame(array, columns=self.input_names, copy=False)
