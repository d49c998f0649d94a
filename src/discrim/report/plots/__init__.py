"""The report's plots. Each draws on a matplotlib `ax`, or on a new one, and returns it."""

from discrim.report.plots.decoding import plot_decoding, plot_generalization
from discrim.report.plots.projections import plot_projections
from discrim.report.plots.qq import plot_qq
from discrim.report.plots.regions import plot_regions
from discrim.report.plots.scores import plot_scores
from discrim.report.plots.screening import plot_calibration, plot_cost, plot_roc
from discrim.report.plots.spectrum import plot_spectrum
from discrim.report.plots.validation import plot_confusion, plot_errors, plot_stability, plot_tuning

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_cost",
    "plot_decoding",
    "plot_errors",
    "plot_generalization",
    "plot_projections",
    "plot_qq",
    "plot_regions",
    "plot_roc",
    "plot_scores",
    "plot_spectrum",
    "plot_stability",
    "plot_tuning",
]
