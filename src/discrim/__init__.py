"""Discriminant analysis that tells you when it is wrong."""

from discrim.export.onnx import import_hook as _import_hook
lazy from discrim.analysis.analyze import analyze
lazy from discrim.analysis.result import Analysis
lazy from discrim.analysis.screening import screening
lazy from discrim.core.moments.class_moments import ClassMoments
lazy from discrim.core.runtime.errors import AssumptionWarning, DiscrimError, InputError, PrivacyWarning
lazy from discrim.core.runtime.findings import Finding
lazy from discrim.export.onnx.model import to_onnx
lazy from discrim.export.onnx.sklearn_converter import register_onnx_converters
lazy from discrim.export.sql import to_sql
lazy from discrim.models.kernel import KernelDiscriminant
lazy from discrim.models.linear import LinearDiscriminant
lazy from discrim.models.mixture.estimator import MixtureDiscriminant
lazy from discrim.models.quadratic import QuadraticDiscriminant
lazy from discrim.models.regularized import RegularizedDiscriminant
lazy from discrim.models.robust.estimator import RobustDiscriminant
lazy from discrim.models.selectors.marker import MarkerSelector
lazy from discrim.models.selectors.stepwise import StepwiseSelector
lazy from discrim.models.sparse.estimator import SparseDiscriminant
lazy from discrim.monitoring.drift import drift
lazy from discrim.persistence.model_files import load, save
lazy from discrim.stats.fisher import fisher, fisher_criterion, fisher_direction
lazy from discrim.validation.cross_validation import cross_validate
lazy from discrim.validation.decoding.decode import decode_epochs
lazy from discrim.validation.permutation import permutation_test
lazy from discrim.validation.stability import stability

__all__ = [
    "Analysis",
    "AssumptionWarning",
    "ClassMoments",
    "DiscrimError",
    "Finding",
    "InputError",
    "KernelDiscriminant",
    "LinearDiscriminant",
    "MarkerSelector",
    "MixtureDiscriminant",
    "PrivacyWarning",
    "QuadraticDiscriminant",
    "RegularizedDiscriminant",
    "RobustDiscriminant",
    "SparseDiscriminant",
    "StepwiseSelector",
    "analyze",
    "cross_validate",
    "decode_epochs",
    "drift",
    "fisher",
    "fisher_criterion",
    "fisher_direction",
    "load",
    "permutation_test",
    "register_onnx_converters",
    "save",
    "screening",
    "stability",
    "to_onnx",
    "to_sql",
]

_import_hook.register_converters_on_import()
