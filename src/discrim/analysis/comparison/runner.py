"""Cross-validation of registered models on the same folds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from discrim.analysis.comparison.shared_folds import SharedFolds
from discrim.analysis.comparison.work_plan import WorkPlan, limit_rows
from discrim.analysis.model_selection import ModelSelection, select_model
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.memory import require_memory
from discrim.core.runtime.progress import track_progress
from discrim.models.access import configure_for_comparison
from discrim.models.base import Discriminant
from discrim.models.fitted_model import ModelFit
from discrim.models.registry import MODEL_SPECS
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment

SHRUNK_MODELS = ("linear", "regularized", "quadratic")  # The models whose `shrinkage` has the same meaning.


@dataclass(frozen=True, eq=False)
class Comparator:
    """The rows and the user's settings, which every comparison of an analysis shares."""

    data: LabeledData  # Encoded, with NaN for missing values.
    plan: WorkPlan
    priors: Any
    costs: Any
    requested_model: str | None = None
    shrinkage: float | str | None = None

    @property
    def has_priors_or_costs(self) -> bool:
        return self.priors is not None or self.costs is not None

    @cached_property
    def compared_rows(self) -> IndexArray:
        return limit_rows(self.data, self.plan.compared_row_count)

    @cached_property
    def compared_data(self) -> LabeledData:
        return self.data if len(self.compared_rows) == len(self.data) else self.data.select_rows(self.compared_rows)

    @cached_property
    def _folds(self) -> dict[tuple[ValidationScheme, Preprocessor], SharedFolds]:
        return {}

    def create_estimator(self, name: str, **settings: Any) -> Discriminant:
        model: Discriminant = MODEL_SPECS[name].create_estimator(priors=self.priors, costs=self.costs, **settings)
        parameters = model.get_params()
        if "missing" in parameters:
            model.set_params(missing="fill")
        if self.shrinkage is not None and "shrinkage" in parameters and name in (*SHRUNK_MODELS, self.requested_model):
            model.set_params(shrinkage=self.shrinkage)
        return model

    def compare(self, scheme: ValidationScheme, preprocessor: Preprocessor, names: Sequence[str]) -> Comparison:
        """`preprocessor` is refitted in each fold. A model is cross-validated only once on the same folds."""
        if (folds := self._folds.get((scheme, preprocessor))) is None:
            data, row_scheme = self.compared_data, scheme.select_rows(self.compared_rows)
            decision = Decision.from_settings(self.priors, self.costs, data.classes, self.data.sum_class_weights())
            if min(len(data), self.plan.scored_row_count) < len(self.data):
                decision = replace(decision, has_specified_priors=True)  # The subsample has other class proportions.
            folds = SharedFolds.from_scheme(data, row_scheme, preprocessor, decision, self.plan)
            self._folds[scheme, preprocessor] = folds
        notes = tuple(self.plan.describe_shortcuts(len(self.data)))
        return Comparison(self, scheme, scheme, preprocessor, folds, {}, {}, {}, notes).add_models(names)

    @contextmanager
    def report_failure(self, name: str, notes: list[Any]) -> Iterator[None]:
        """Turn a model's InputError into a note, unless the analysis requires that model."""
        try:
            yield
        except InputError as error:
            if name in ("linear", self.requested_model):
                raise
            notes.append(f"The {name} rule was not fitted. {error}")


@dataclass(frozen=True, eq=False)
class Comparison:
    comparator: Comparator
    scheme: ValidationScheme
    resampling_scheme: ValidationScheme  # For permutations and the bootstrap. It can be blocked if `scheme` is not.
    preprocessor: Preprocessor
    folds: SharedFolds
    models: dict[str, Discriminant]  # Unfitted.
    assessments: dict[str, Assessment]  # Simplest first.
    final_fitters: dict[str, Callable[[], ModelFit] | None]  # Shortcuts to a fit of all the compared rows.
    notes: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    random_fold_error: float | None = None  # Under blocked folds: the error that random folds would have given.
    transform_optimism: float = 0.0  # The bias that choosing the transform adds to the error rate.
    # If other rules beat the linear one only through suspected missing codes: its error without those values.
    code_free_error: float | None = None

    @property
    def is_subsampled(self) -> bool:
        return len(self.comparator.compared_rows) < len(self.comparator.data)

    @cached_property
    def selection(self) -> ModelSelection:
        return self.select(self.assessments)

    @property
    def selected_name(self) -> str:
        return list(self.assessments)[self.selection.chosen]

    def select(self, assessments: dict[str, Assessment], permutation_p_value: float = 1.0) -> ModelSelection:
        """Select among `assessments`, which are some of this comparison's."""
        fixed_name = self.comparator.requested_model or (None if self.code_free_error is None else "linear")
        return select_model(
            list(assessments.values()),
            self.comparator.has_priors_or_costs,
            permutation_p_value,
            list(assessments).index(fixed_name) if fixed_name in assessments else None,
            self.transform_optimism,
            [MODEL_SPECS[name].is_optional for name in assessments],
        )

    def preprocess_all_rows(self) -> tuple[Preprocessor, LabeledData]:
        if self.is_subsampled:
            return self.preprocessor.refit(self.comparator.data)
        return self.folds.preprocessor, self.folds.fold_set.data

    def assess_all_rows(self, name: str) -> Assessment:
        """Return the assessment of `name`, cross-validated again if the comparison used a sample of the rows."""
        if not self.is_subsampled and self.assessments[name].tested.all():
            return self.assessments[name]
        n, k = len(self.comparator.data), len(self.comparator.data.classes)
        require_memory(6 * n * k, f"Casewise results for {n:,} rows and {k:,} classes", "Use discrim predict.")
        plan = replace(self.comparator.plan, compared_row_count=n, scored_row_count=n)
        comparator, calibration = replace(self.comparator, plan=plan), self.models[name].calibration
        empty = comparator.compare(self.scheme, self.preprocessor, [])
        return empty.add_models([name], calibration=calibration).assessments[name]

    def add_models(self, names: Sequence[str], **settings: Any) -> Comparison:
        """Cross-validate `names` on the same folds and columns, replacing any earlier result."""
        models, assessments, fitters = dict(self.models), dict(self.assessments), dict(self.final_fitters)
        notes: list[str | None] = [*self.notes]
        with track_progress("Comparing rules", len(names)) as advance:
            for name in names:
                models[name] = self.comparator.create_estimator(name, **settings)
                with self.comparator.report_failure(name, notes):
                    notes.append(configure_for_comparison(models[name], self.folds.fold_set.data))
                    if (key := (name, *settings.items())) not in (results := self.folds.results):
                        results[key] = self.folds.assess_model(models[name])
                    assessment, fitters[name] = results[key]
                    assessments[name] = replace(assessment, groups=assessments.get("linear", assessment).groups)
                advance(1)
        return replace(
            self,
            models=models,
            assessments={name: assessments[name] for name in MODEL_SPECS if name in assessments},
            final_fitters=fitters,
            notes=tuple(dict.fromkeys(filter(None, notes))),
        )
