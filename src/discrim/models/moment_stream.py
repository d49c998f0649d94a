"""Class moments accumulated by `partial_fit`, with parameters estimated on first use."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.feature_matrix import DenseMatrix
from discrim.core.data.held_out_sample import HeldOutSample, concatenate_chunks, merge_samples
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import find_class_indices, merge_classes
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.rules.held_out_source import HeldOutSource, draw_sample
from discrim.core.runtime.arrays import Array, IndexArray
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.core.runtime.errors import InputError, UnavailableError
from discrim.models.fitted_model import FitSource
from discrim.models.gaussian_fit import GaussianFit

# Chunks are merged in batches, because each merge factorizes its result.
MAX_PENDING_CHUNKS, MAX_PENDING_SAMPLES = 32, 256
MAX_PENDING_VALUES = 2**22
MAX_BUFFERED_CHUNK_VALUES = 2**15  # Copying a smaller chunk takes less time than sampling it.
# A resumed stream uses its sample once that has this many rows of each class, or else half of the class.
MIN_RESUMED_CLASS_ROWS = 50


@dataclass(frozen=True, eq=False)
class MomentStream(FitSource):
    hyperparameters: GaussianHyperparameters
    chunks: tuple[ClassMoments, ...]
    classes: Array
    n_features: int
    feature_names: Array | None
    row_counts: Counter[Any]  # By label, without the rows in `buffer`.
    samples: tuple[HeldOutSample, ...]
    is_resumed: bool  # Whether `samples` omits the earlier rows of a model that kept none.
    pending_rows: int = 0  # In the samples after the first.
    has_fixed_classes: bool = False
    buffer: tuple[LabeledData, ...] = ()  # Copies of small unweighted chunks, which are sampled together.

    @classmethod
    def from_moments(
        cls, hyperparameters: GaussianHyperparameters, moments: ClassMoments, source: HeldOutSource
    ) -> MomentStream:
        samples = () if (sample := draw_sample(source, moments)) is None else (sample,)
        row_counts = _count_rows(moments.classes, moments.weight_statistics.row_counts)
        metadata = moments.classes, moments.n_features, moments.feature_names
        return cls(hyperparameters, (moments,), *metadata, row_counts, samples, is_resumed=not samples)

    def add_chunk(self, chunk: ClassMoments, data: LabeledData) -> MomentStream:
        if self.has_fixed_classes:
            find_class_indices(chunk.classes, self.classes, "y")
        chunks = (*([self.moments] if "moments" in vars(self) else self.chunks), chunk)
        value_count = len(chunks) * len(chunk.scatter_parts) * chunk.n_features**2
        if len(chunks) > MAX_PENDING_CHUNKS or value_count > MAX_PENDING_VALUES:
            chunks = (merge_moments(chunks),)
        classes, rows = merge_classes([self.classes, chunk.classes]), data.rows
        if isinstance(rows, DenseMatrix) and rows.values.size <= MAX_BUFFERED_CHUNK_VALUES and data.weights is None:
            copied = LabeledData(rows.with_values(rows.values.copy()), data.classes, data.codes.copy())
            stream = replace(self, chunks=chunks, classes=classes, buffer=(*self.buffer, copied))
            return stream if len(stream.buffer) < MAX_PENDING_CHUNKS else stream._flush_buffer()
        stream = replace(self._flush_buffer(), chunks=chunks, classes=classes)
        return stream._add_sample(data, chunk.weight_statistics.row_counts)

    def require_class_scatters(self) -> None:
        """Raise if the estimate needs class scatters that the resumed model did not keep."""
        if not self.hyperparameters.needs_class_scatters or self.chunks[0].by_class:
            return
        try:
            with suppress_assumption_warnings():
                estimate_parameters(self.moments, self.hyperparameters)
        except UnavailableError:
            raise InputError(
                "partial_fit cannot add these rows: the model now needs a covariance for each class, but holds only "
                "the pooled covariance of its earlier rows. A model file omits class covariances if no class has "
                "more rows than columns. Call fit on all the rows, or resume from a pickle, which keeps them."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        """Replace the sample by the fit that it gives, which in turn drops it."""
        with suppress(InputError), suppress_assumption_warnings():  # There may be too few rows for a fit so far.
            self.get_fit()
        return vars(self) | {"samples": (), "is_resumed": True, "pending_rows": 0, "buffer": ()}

    def __deepcopy__(self, _: object) -> Self:
        return self  # Immutable. Copying through `__getstate__` would lose the sample.

    def get_fit(self) -> GaussianFit:
        return self._fit

    @cached_property
    def moments(self) -> ClassMoments:
        merged = merge_moments(self.chunks)
        return merged.with_classes(self.classes, merged.by_class)

    @cached_property
    def _fit(self) -> GaussianFit:
        samples = self._flush_buffer().samples
        sample = merge_samples(samples) if samples else None
        if sample is not None and self.is_resumed:
            codes = sample.data.with_classes(self.classes).codes
            required_counts = np.minimum(self.moments.weight_statistics.row_counts / 2, MIN_RESUMED_CLASS_ROWS)
            if (np.bincount(codes, minlength=len(self.classes)) < required_counts).any():
                sample = None
        return GaussianFit.from_moments(self.hyperparameters, self.moments, sample).run_diagnostics()

    def _flush_buffer(self) -> MomentStream:
        if not self.buffer:
            return self
        data = concatenate_chunks(self.buffer)
        return replace(self, buffer=())._add_sample(data, np.bincount(data.codes, minlength=len(data.classes)))

    def _add_sample(self, data: LabeledData, chunk_row_counts: IndexArray) -> MomentStream:
        row_counts = self.row_counts + _count_rows(data.classes, chunk_row_counts)
        class_counts = np.array([row_counts[label] for label in data.classes.tolist()])
        samples = (*self.samples, HeldOutSample.from_data(data, class_counts, row_counts.total()))
        pending = self.pending_rows + len(samples[-1].data)
        if len(samples) > MAX_PENDING_SAMPLES or pending * self.n_features > MAX_PENDING_VALUES:
            samples, pending = (merge_samples(samples),), 0
        return replace(self, row_counts=row_counts, samples=samples, pending_rows=pending)


def _count_rows(classes: Array, row_counts: IndexArray) -> Counter[Any]:
    return Counter(dict(zip(classes.tolist(), row_counts.tolist(), strict=True)))
