"""The classes of the results that discrim returns, for type annotations and `isinstance`."""

lazy from discrim.analysis.candidates import Candidate, Candidates
lazy from discrim.analysis.class_difference import ClassDifferenceTest
lazy from discrim.analysis.decision_record import DecisionRecord
lazy from discrim.analysis.diagnostics import CovariancePrice
lazy from discrim.analysis.result import Analysis
lazy from discrim.analysis.screening import Calibration, Roc, Screening
lazy from discrim.analysis.table import Tables
lazy from discrim.analysis.validation_scheme import ValidationScheme
lazy from discrim.analysis.verdict import Verdict
lazy from discrim.core.data.tuning_curve import TuningCurve
lazy from discrim.core.rules.boundary import Boundary
lazy from discrim.core.runtime.findings import Finding
lazy from discrim.models.explanation.result import Explanation
lazy from discrim.monitoring.result import Check, Drift
lazy from discrim.stats.fisher import FisherAnalysis, Projection
lazy from discrim.validation.assessment import Assessment
lazy from discrim.validation.decoding.clusters import Cluster
lazy from discrim.validation.decoding.result import Decoding
lazy from discrim.validation.permutation import PermutationTest
lazy from discrim.validation.stability import Stability

__all__ = [
    "Analysis",
    "Assessment",
    "Boundary",
    "Calibration",
    "Candidate",
    "Candidates",
    "Check",
    "ClassDifferenceTest",
    "Cluster",
    "CovariancePrice",
    "DecisionRecord",
    "Decoding",
    "Drift",
    "Explanation",
    "Finding",
    "FisherAnalysis",
    "PermutationTest",
    "Projection",
    "Roc",
    "Screening",
    "Stability",
    "Tables",
    "TuningCurve",
    "ValidationScheme",
    "Verdict",
]
