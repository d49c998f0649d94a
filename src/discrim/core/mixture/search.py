"""The search for the subclass counts, the covariance form and the rank. Each mixture starts from the previous one."""

from dataclasses import dataclass, field, replace

import numpy as np

from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.mixture.em import MixtureBatch, Responsibilities, TrainingBatch, run_em
from discrim.core.mixture.evaluation import DENSITY_ERRORS, LOSS_ERRORS, LOSS_TOLERANCE, Candidate, FoldEvaluator
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.splitting import split_subclasses
from discrim.core.runtime.arrays import IndexArray

SUBCLASS_COUNTS = (1, 2, 3, 4, 6, 8, 12)
REDUCED_RANKS = (1, 2, 3, 4, 6, 10)
COVARIANCE_FORMS = ("pooled", "subclass")
MIN_ROWS_PER_SEARCHED_SUBCLASS, MIN_ROWS_PER_REQUESTED_SUBCLASS = 8, 3
SEARCH_ITERATIONS, FINAL_ITERATIONS = 6, 50
MAX_STALLED_STEPS = 3  # Steps that improve the density estimate, and not the classification.


@dataclass(frozen=True, slots=True, eq=False)
class SearchSpace:
    subclass_counts: IndexArray | None  # (k,), or None to choose them.
    covariance_forms: tuple[str, ...]
    rank: int | None  # Of the subclass means, for a shared covariance.
    tunes_rank: bool
    max_covariance_values: int | None = None  # Limits the searched counts, for a covariance in each subclass.

    def list_ranks(self, mixtures: MixtureBatch) -> list[int | None]:
        _, c, r = mixtures.means.shape
        if not (self.tunes_rank and mixtures.is_pooled and c > len(mixtures.class_spans)):
            return [self.rank]
        return [None, *(rank for rank in REDUCED_RANKS if rank < min(r, c - 1))]


@dataclass(frozen=True, slots=True, eq=False)
class SearchStep:
    mixtures: MixtureBatch
    responsibilities: Responsibilities
    candidates: list[Candidate]  # One for each rank.


@dataclass(frozen=True, slots=True, eq=False)
class MixtureSearch:
    space: SearchSpace
    evaluator: FoldEvaluator
    steps: list[SearchStep] = field(default_factory=list)

    def run(self) -> Candidate:
        """Return the best setting, with the converged mixtures."""
        counts = self.space.subclass_counts
        starts = _build_starts(self.evaluator.batch, np.ones(1, np.intp) if counts is None else counts)
        for form in self.space.covariance_forms:
            self.steps.append(self._fit_step(starts, form == "pooled"))
            if counts is None:
                self._search_counts(self.steps[-1])
        selected = self.evaluator.comparison.select_candidate(self.candidates)
        if not selected.has_subclasses:
            return selected
        step = next(step for step in self.steps if selected in step.candidates)
        if counts is None:
            step = self._remove_subclasses(step, selected)
        mixtures = run_em(self.evaluator.batch, step.responsibilities, step.mixtures.is_pooled, FINAL_ITERATIONS)[0]
        return self.evaluator.evaluate(mixtures, [selected.rank])[0]

    def select_without_fold(self, fold: int) -> Candidate:
        """Return the setting that is best in the other folds. A single fold is its own only evidence."""
        evaluator = self.evaluator
        fractions = evaluator.comparison.fractions * (evaluator.batch.sample.folds[evaluator.rows] != fold)
        comparison = evaluator.comparison
        if fractions.any():
            comparison = comparison._replace(fractions=fractions / fractions.sum())
        return comparison.select_candidate(self.candidates)

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for step in self.steps for candidate in step.candidates]

    def build_curve(self, selected: MixtureParameters) -> TuningCurve:
        """Return the least loss over the ranks, for each covariance form and largest subclass count."""
        forms, counts = self.space.covariance_forms, [each.subclass_counts.max() for each in self.candidates]
        counts_tried, indices = np.unique_inverse(counts)
        loss = np.full((len(forms), len(counts_tried)), np.inf)
        for candidate, index in zip(self.candidates, indices, strict=True):
            cell = forms.index("pooled" if candidate.mixtures.is_pooled else "subclass"), index
            loss[cell] = min(loss[cell], self.evaluator.comparison.fractions @ candidate.losses)
        settings = {"covariance": np.array(forms), "n_subclasses": counts_tried}
        count = np.bincount(selected.component_classes[selected.counts > 0]).max().item()
        return TuningCurve(
            settings, loss, {"covariance": selected.covariance_form, "n_subclasses": count}, "Brier score"
        )

    def _search_counts(self, step: SearchStep) -> None:
        """Add subclasses to every class of `step` until that stops helping."""
        comparison, is_pooled = self.evaluator.comparison, step.mixtures.is_pooled
        rivals = [] if is_pooled else [candidate for candidate in self.candidates if candidate.mixtures.is_pooled]
        limits = _compute_count_limits(self.evaluator.batch, MIN_ROWS_PER_SEARCHED_SUBCLASS)
        if not is_pooled and (max_values := self.space.max_covariance_values):
            limits = limits.clip(max=max(max_values // step.mixtures.whiteners[0].size, 1))
        best, stalled_steps = step.candidates[0], 0
        for count in SUBCLASS_COUNTS[1:]:
            if step.candidates[0].subclass_counts.max() >= limits.max():
                return
            previous_densities = comparison.find_maximum_densities(step.candidates)
            starts = split_subclasses(
                self.evaluator.batch, step.mixtures, step.responsibilities, limits.clip(max=count)
            )
            self.steps.append(step := self._fit_step(starts, is_pooled))
            candidate = comparison.find_minimum_loss(step.candidates)
            densities = comparison.find_maximum_densities(step.candidates)
            has_better_density = comparison.exceeds(densities, previous_densities, DENSITY_ERRORS)
            has_lower_loss = comparison.exceeds(best.losses, candidate.losses, LOSS_ERRORS, LOSS_TOLERANCE)
            best = comparison.find_minimum_loss([best, candidate])
            stalled_steps = 0 if has_lower_loss else stalled_steps + 1
            if stalled_steps >= MAX_STALLED_STEPS or not (has_lower_loss or has_better_density):
                return
            # The pooled form with as many subclasses is better in both respects, so this form will not overtake it.
            if any(
                rival.subclass_counts.max() <= count
                and comparison.exceeds(rival.log_densities, densities, DENSITY_ERRORS)
                and not comparison.exceeds(rival.losses, candidate.losses, 0, LOSS_TOLERANCE)
                for rival in rivals
            ):
                return

    def _remove_subclasses(self, step: SearchStep, selected: Candidate) -> SearchStep:
        """Give each class the fewest subclasses that describe its held-out rows as well, unless the loss rises."""
        evaluator, is_pooled = self.evaluator, step.mixtures.is_pooled
        path = [other for other in self.steps[: self.steps.index(step) + 1] if other.mixtures.is_pooled == is_pooled]
        densities = [
            evaluator.evaluate(replace(other.mixtures, whiteners=step.mixtures.whiteners), [None])[0].log_densities
            if is_pooled  # Under one covariance, a class's density does not depend on the other classes' counts.
            else other.candidates[0].log_densities
            for other in path
        ]
        starts, codes = [], evaluator.batch.sample.codes[evaluator.rows]
        for code in range(len(step.responsibilities)):
            own = [np.where(codes == code, values, 0) for values in densities]
            best = max(own, key=evaluator.comparison.fractions.dot)
            index = [evaluator.comparison.exceeds(best, values, DENSITY_ERRORS) for values in own].index(False)
            starts.append(path[index].responsibilities[code])
        if sum(start.shape[1] for start in starts) == len(step.mixtures.component_classes):
            return step
        mixtures, responsibilities = run_em(evaluator.batch, starts, is_pooled, SEARCH_ITERATIONS)
        (candidate,) = evaluator.evaluate(mixtures, [selected.rank])
        is_worse = evaluator.comparison.exceeds(candidate.losses, selected.losses, LOSS_ERRORS, LOSS_TOLERANCE)
        return step if is_worse else SearchStep(mixtures, responsibilities, [candidate])

    def _fit_step(self, starts: Responsibilities, is_pooled: bool) -> SearchStep:
        mixtures, responsibilities = run_em(self.evaluator.batch, starts, is_pooled, SEARCH_ITERATIONS)
        return SearchStep(
            mixtures, responsibilities, self.evaluator.evaluate(mixtures, self.space.list_ranks(mixtures))
        )


def fit_requested_mixtures(batch: TrainingBatch, counts: IndexArray, is_pooled: bool) -> MixtureBatch:
    return run_em(batch, _build_starts(batch, counts), is_pooled, FINAL_ITERATIONS)[0]


def _build_starts(batch: TrainingBatch, counts: IndexArray) -> Responsibilities:
    """Return starting responsibilities for the (k,) `counts` of subclasses, or fewer in a small class."""
    counts = counts.clip(max=_compute_count_limits(batch, MIN_ROWS_PER_REQUESTED_SUBCLASS))
    starts = [np.ones_like(rows.weights)[:, None] for rows in batch.classes]
    for count in range(2, counts.max() + 1):
        # The shared covariance costs least, and EM under it is enough to locate the next cut.
        starts = split_subclasses(batch, *run_em(batch, starts, True, SEARCH_ITERATIONS), counts.clip(max=count))
    return starts


def _compute_count_limits(batch: TrainingBatch, rows_per_subclass: int) -> IndexArray:
    return np.maximum(np.array([rows.residuals.shape[1] for rows in batch.classes]) // rows_per_subclass, 1)
