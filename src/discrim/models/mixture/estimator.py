"""Mixture discriminant analysis."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.fold_set import FoldSet
from discrim.core.data.labeled_data import LabeledData, require_length
from discrim.core.data.labels import encode_labels, find_class_indices
from discrim.core.data.reservoir import ReservoirSample
from discrim.core.missing.rules import MarginalRule
from discrim.core.mixture.parameters import DependentColumns, MixtureParameters
from discrim.core.mixture.search import COVARIANCE_FORMS
from discrim.core.rules import scoring
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, make_read_only
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import create_random_generator, validate_choice, validate_count
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.chunks import ChunkedData
from discrim.models.fitted_model import FittedModel
from discrim.models.fold_fits import FoldFits
from discrim.models.mixture.comparison import describe_shortcuts, fit_mixture_folds
from discrim.models.mixture.fit import MixtureFit, MixtureHyperparameters, fit_mixture
from discrim.models.mixture.incomplete import fit_incomplete_rows
from discrim.models.mixture.training import TrainingInput
from discrim.models.registry import RecordSchema

MAX_SUBCLASSES = 50

RECORD_SCHEMAS = (
    RecordSchema(
        "mixture_fit",
        MixtureFit,
        "hyperparameters parameters classes class_weights effective_counts class_means total_deviations "
        "feature_names shrinkage typicality held_out_record=record findings tuning holds_rows",
    ),
    RecordSchema(
        "mixture_hyperparameters", MixtureHyperparameters, "subclass_counts covariance n_components calibration"
    ),
    RecordSchema(
        "mixture_parameters",
        MixtureParameters,
        "component_classes counts means shared_whitener whiteners separators rank dependent_columns",
    ),
    RecordSchema("mixture_dependent_columns", DependentColumns, "columns coefficients"),
)


class MixtureDiscriminant(CanonicalMixin):
    """Each class is a mixture of Gaussian subclasses, for classes with several modes.

    What is "auto" is chosen by 5-fold cross-validation, on a bounded sample of large data. `transform` gives the
    canonical axes of the subclass means under the pooled within-subclass covariance.

    Parameters
    ----------
    priors, costs, calibration, missing
        As for `LinearDiscriminant`.
    n_subclasses : "auto", int, list or dict
        The subclasses in every class, in each class in the order of `classes_`, or by label. A class that a dict
        omits has one. "auto" chooses up to 12 for each class.
    covariance : "auto", "pooled" or "subclass"
        One covariance for all subclasses, or one for each, regularized toward the pooled one.
    n_components : int, optional
        The canonical axes that `transform` and a pooled rule use. It makes an "auto" covariance pooled.
        By default the rule's rank is chosen if anything else is, and is otherwise full.
    random_state : int or generator, optional
        Draws the folds and the sample. The default is a fixed seed.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        n_subclasses: Any = "auto",
        covariance: str = "auto",
        n_components: int | None = None,
        random_state: Any = None,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.n_subclasses = n_subclasses
        self.covariance = covariance
        self.n_components = n_components
        self.random_state = random_state
        self.calibration = calibration
        self.missing = missing

    def predict_subclass(self, X: ArrayLike, y: ArrayLike | None = None) -> IndexArray:
        """Return the index of each row's most probable subclass within its class: `y`, or else the predicted one."""

        def find_subclasses(state: FittedModel, rows: FeatureMatrix) -> IndexArray:
            rows.require_finite()
            if y is None:
                codes = scoring.predict_classes(state.decision_rule, rows, state.decision, np.arange(len(classes)))
            else:
                labels, codes = encode_labels(y)
                require_length(len(codes), len(rows), "y")
                codes = find_class_indices(labels, classes, "y")[codes]
            component_rule: Rule = rule.component_rule
            if rows.allows_missing:
                component_rule = MarginalRule(component_rule, fit.get_incomplete_row_scorer().component_scorer)
            return rule.find_subclasses(component_rule, rows, copy_to_host(codes))

        fit = self._mixture_fit
        rule, classes = fit.parameters.rule, fit.classes
        return self._apply(X, "predict_subclass", find_subclasses)

    @property
    def n_subclasses_(self) -> IndexArray:
        """The (k,) number of subclasses in each class."""
        return make_read_only(np.bincount(self._mixture_fit.parameters.component_classes))

    @property
    def subclass_means_(self) -> list[FloatArray]:
        """For each class, the (subclasses, p) means, by descending mixing weight."""
        parameters = self._mixture_fit.parameters
        return self._split_by_class(np.where(parameters.counts[:, None] > 0, parameters.means, np.nan))

    @property
    def mixing_weights_(self) -> list[FloatArray]:
        """For each class, the proportions of its subclasses, which sum to 1."""
        return self._split_by_class(self._mixture_fit.parameters.mixing_weights)

    @property
    def covariance_type_(self) -> str:
        """The covariance that the rule uses: "pooled" or "subclass"."""
        return self._mixture_fit.parameters.covariance_form

    @property
    def rank_(self) -> int | None:
        """The number of canonical axes that the rule is restricted to, or None if it is not restricted."""
        parameters = self._mixture_fit.parameters
        return parameters.rank and min(parameters.rank, len(parameters.canonical_axes.eigenvalues))

    @property
    def means_(self) -> FloatArray:
        """The (k, p) class means."""
        fit = self._mixture_fit
        return make_read_only(np.where(fit.class_weights[:, None] > 0, fit.class_means, np.nan))

    @property
    def _mixture_fit(self) -> MixtureFit:
        return cast("MixtureFit", self._fitted.fit)

    def _split_by_class(self, values: FloatArray) -> list[FloatArray]:
        return [make_read_only(values[span]) for span in self._mixture_fit.parameters.rule.class_spans]

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> MixtureFit:
        settings = self._get_hyperparameters(data.classes)
        return fit_mixture(settings, TrainingInput.from_data(data, groups, self._create_generator()))

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[MixtureFit, LabeledData]:
        """Choose the settings on a bounded sample, then continue EM in passes over all the chunks."""
        training = TrainingInput.from_chunks(chunks, self._create_generator())
        return fit_mixture(self._get_hyperparameters(training.data.classes), training), training.data

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> MixtureFit:
        return fit_incomplete_rows(self._get_hyperparameters(data.classes), data, groups, self._create_generator())

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> MixtureFit:
        settings = self._get_hyperparameters(sample.data.classes)
        return fit_incomplete_rows(settings, sample.data, None, self._create_generator(), chunks)

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        settings = self._get_hyperparameters(folds.data.classes)
        fits = fit_mixture_folds(settings, folds, self._create_generator()) if settings.is_tuned else None
        return fits or super()._fit_folds(folds)

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        return describe_shortcuts(data)

    def _create_generator(self) -> np.random.Generator:
        return create_random_generator(0 if self.random_state is None else self.random_state)

    def _get_hyperparameters(self, classes: Array) -> MixtureHyperparameters:
        covariance = validate_choice("covariance", self.covariance, ("auto", *COVARIANCE_FORMS))
        n_components = validate_count("n_components", self.n_components, (None,))
        if n_components is not None and covariance == "auto":
            covariance = "pooled"
        counts = _validate_subclass_counts(self.n_subclasses, classes)
        return MixtureHyperparameters(counts, covariance, n_components, self._get_calibration())


def _validate_subclass_counts(value: Any, classes: Array) -> IndexArray | None:
    """Return the (k,) counts that `n_subclasses` specifies, or None for "auto"."""
    counts: Any
    if isinstance(value, Mapping):
        counts = np.ones(len(classes), dtype=object)
        counts[find_class_indices(list(value), classes, "n_subclasses")] = list(value.values())
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if len(counts := value) != len(classes):
            raise InputError(f"n_subclasses must have one count for each of the {len(classes)} classes, got {value!r}.")
    elif validate_count("n_subclasses", value, ("auto",)) == "auto":
        return None
    else:
        counts = [value] * len(classes)
    validated = [validate_count("Each count in n_subclasses", count) for count in counts]
    if max(validated) > MAX_SUBCLASSES:
        raise InputError(f"n_subclasses must be at most {MAX_SUBCLASSES} in each class, got {max(validated)}.")
    return np.array(validated)
