"""Held-out scores of the mixtures of the folds, and the choice between settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from discrim.core.mixture.em import MIN_LOG_ODDS, MixtureBatch, TrainingBatch, compute_distances
from discrim.core.mixture.rule import sum_class_likelihoods
from discrim.core.mixture.sampling import FOLD_COUNT
from discrim.core.rules.calibration import compute_log_proportions
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.threads import split_slice

MAX_BLOCK_VALUES = 2**20
TEMPERATURE_COUNT = 4  # The loss is the least at 1, 2, 4 and 8, since calibration removes overconfidence.
LOSS_TOLERANCE = 1e-3
# Settings within these many standard errors of the best are tied. One subclass per class is given the benefit of
# the doubt, because the best of many mixtures has a downward-biased loss.
LOSS_ERRORS, SINGLE_SUBCLASS_LOSS_ERRORS, DENSITY_ERRORS = 1.0, 2.5, 2.0
MAX_LOG_DENSITY_DEFICIT = 5.0  # Without a bound, one row in a heavy tail makes every density difference insignificant.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A setting, with the (n,) held-out Brier losses and log densities of the rows."""

    mixtures: MixtureBatch
    rank: int | None
    losses: FloatArray
    log_densities: FloatArray

    @property
    def subclass_counts(self) -> IndexArray:
        return np.bincount(self.mixtures.component_classes)

    @property
    def has_subclasses(self) -> bool:
        return bool(self.subclass_counts.max() > 1)

    def count_parameters(self) -> float:
        _, c, r = self.mixtures.means.shape
        rank = min(self.rank or r, r, c - 1)
        return float(c + rank * (c + r - rank - 1) + self.mixtures.whiteners.shape[1] * r * (r + 1) / 2)


class Comparison(NamedTuple):
    """Weighted means over the held-out rows, and the standard errors of paired differences."""

    fractions: FloatArray  # (n,) sums to 1
    repeat_counts: FloatArray

    def exceeds(self, first: FloatArray, second: FloatArray, error_count: float, tolerance: float = 1e-9) -> bool:
        """Return whether the mean of `first` exceeds that of `second` by `error_count` standard errors."""
        mean = self.fractions @ (differences := first - second)
        variance = np.square(self.fractions * (differences - mean)) @ (1 / self.repeat_counts)
        return bool(mean > max(error_count * variance**0.5, tolerance))

    def find_minimum_loss(self, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=lambda candidate: round(self.fractions @ candidate.losses, 9))

    def find_maximum_densities(self, candidates: Sequence[Candidate]) -> FloatArray:
        return max((candidate.log_densities for candidate in candidates), key=self.fractions.dot)

    def select_candidate(self, candidates: Sequence[Candidate]) -> Candidate:
        """Return the best classifier. Ties go to the best density estimate, and then to the fewest parameters."""
        losses = self.find_minimum_loss(candidates).losses
        tied = [
            candidate
            for candidate in candidates
            if not self.exceeds(
                candidate.losses,
                losses,
                LOSS_ERRORS if candidate.has_subclasses else SINGLE_SUBCLASS_LOSS_ERRORS,
                LOSS_TOLERANCE,
            )
        ]
        densities = np.array([candidate.log_densities for candidate in tied])
        densities = np.maximum(densities, densities.max(axis=0) - MAX_LOG_DENSITY_DEFICIT)
        best = max(densities, key=self.fractions.dot)
        tied = [each for each, own in zip(tied, densities, strict=True) if not self.exceeds(best, own, DENSITY_ERRORS)]
        return min(tied, key=lambda candidate: (candidate.has_subclasses, candidate.count_parameters()))


@dataclass(frozen=True, slots=True, eq=False)
class FoldEvaluator:
    batch: TrainingBatch
    rows: IndexArray  # The rows whose class occurs in their fold's training rows, ordered by fold.
    comparison: Comparison

    @classmethod
    def from_batch(cls, batch: TrainingBatch) -> FoldEvaluator:
        sample = batch.sample
        rows = np.flatnonzero(batch.class_weights[sample.folds, sample.codes])
        rows = rows[sample.folds[rows].argsort(stable=True)]
        return cls(
            batch, rows, Comparison(sample.weights[rows] / sample.weights[rows].sum(), sample.repeat_counts[rows])
        )

    def evaluate(self, mixtures: MixtureBatch, ranks: Sequence[int | None]) -> list[Candidate]:
        codes, candidates = self.batch.sample.codes[self.rows], []
        bias = compute_log_proportions(self.batch.class_weights[-1])[:, None]
        for rank, scores in zip(ranks, self._score_rows(mixtures, ranks)[0], strict=True):
            losses = _compute_brier_losses(scores + bias, codes, self.comparison.fractions)
            candidates.append(Candidate(mixtures, rank, losses, scores[codes, np.arange(len(codes))]))
        return candidates

    def compute_scores(self, mixtures: MixtureBatch, rank: int | None) -> HeldOutScores:
        """The distances are from the nearest subclass of a row's class, at full rank."""
        sample, (scores, distances) = self.batch.sample, self._score_rows(mixtures, [rank])
        codes, weights, repeats = sample.codes[self.rows], sample.weights[self.rows], sample.repeat_counts[self.rows]
        return HeldOutScores(codes, weights, repeats, scores[0], distances[None])

    def _score_rows(self, mixtures: MixtureBatch, ranks: Sequence[int | None]) -> tuple[FloatArray, FloatArray]:
        """Return the (ranks, k, n) log densities, and the (n,) distances."""
        sample, (_, c, r) = self.batch.sample, mixtures.means.shape
        means = mixtures.means + self.batch.coordinates.class_offsets[mixtures.component_classes]
        scores, nearest = np.empty((len(self.batch.classes), len(ranks), len(self.rows))), np.empty(len(self.rows))
        boundaries = sample.folds[self.rows].searchsorted(np.arange(FOLD_COUNT + 1)).tolist()
        for fold in range(FOLD_COUNT):
            whiteners, counts = mixtures.whiteners[fold], mixtures.counts[fold]
            block_size = max(MAX_BLOCK_VALUES // (c * max(r, len(ranks))), 64)
            for span in split_slice(slice(*boundaries[fold : fold + 2]), block_size):
                points = self.batch.points[:, self.rows[span]]
                if mixtures.is_pooled:
                    distances = _compute_reduced_distances(whiteners[0], means[fold], counts, points, [*ranks, None])
                else:
                    distances = compute_distances(whiteners, means[fold], points)[:, None]
                component_scores = mixtures.log_normalizers[fold, :, None, None] - distances[:, : len(ranks)] / 2
                scores[:, :, span] = sum_class_likelihoods(component_scores, mixtures.class_spans)
                is_own = np.where(counts > 0, mixtures.component_classes, -1)[:, None] == sample.codes[self.rows[span]]
                nearest[span] = distances[:, -1].min(axis=0, where=is_own, initial=np.inf)
        return scores.swapaxes(0, 1), np.maximum(nearest, 0)


def compute_mean_loss(scores: HeldOutScores, class_weights: FloatArray) -> float:
    bias, fractions = compute_log_proportions(class_weights)[:, None], scores.weights / scores.weights.sum()
    return float(fractions @ _compute_brier_losses(scores.log_likelihoods + bias, scores.codes, fractions))


def _compute_brier_losses(log_posteriors: FloatArray, codes: IndexArray, weights: FloatArray) -> FloatArray:
    """Return the (n,) losses of (k, n) unnormalized `log_posteriors`, at the temperature of least mean loss."""
    scores = (log_posteriors - log_posteriors.max(axis=0)) / 2 ** (TEMPERATURE_COUNT - 1)
    odds, columns, losses = np.exp(np.maximum(scores, MIN_LOG_ODDS / 4)), np.arange(len(codes)), []
    for _ in range(TEMPERATURE_COUNT):
        totals, squares = odds.sum(axis=0), np.square(odds)
        losses.append(1 + (squares.sum(axis=0) / totals - 2 * odds[codes, columns]) / totals)
        odds = squares
    return np.asarray(min(losses, key=weights.dot))


def _compute_reduced_distances(
    whitener: FloatArray, means: FloatArray, counts: FloatArray, points: FloatArray, ranks: Sequence[int | None]
) -> FloatArray:
    """Return the (c, ranks, m) squared distances from the means, projected onto their leading canonical axes."""
    center = counts @ means / counts.sum()
    centroids, whitened = (means - center) @ whitener.T, whitener @ (points - center[:, None])
    projected = centroids[:, None].repeat(len(ranks), axis=1)
    if any(ranks):
        axes = np.linalg.svd(centroids * np.sqrt(counts)[:, None], full_matrices=False).Vh
        for index, rank in enumerate(ranks):
            if rank is not None:
                projected[:, index] = centroids @ axes[:rank].T @ axes[:rank]
    distances = (-2 * projected.reshape(-1, len(whitener)) @ whitened).reshape(len(means), len(ranks), -1)
    distances += np.vecdot(projected, projected)[:, :, None]
    distances += np.einsum("jm,jm->m", whitened, whitened)
    return np.asarray(distances)
