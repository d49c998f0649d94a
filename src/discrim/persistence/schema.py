"""The records of format version 2. A name or key here may change only with a migration."""

from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.covariance.separators import Separators
from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.kernel.feature_map import FeatureMap, Standardizer
from discrim.core.kernel.rule import KernelRule
from discrim.core.linalg.scatter import FactoredScatter, GramScatter
from discrim.core.linalg.scatter_factor import FactorBlock, ScatterFactor
from discrim.core.linalg.whitening import DenseWhitener, LowRankWhitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.typicality import EmpiricalDistribution, HotellingDistribution, Typicality
from discrim.core.runtime.findings import Finding
from discrim.models.drift_profile import DriftProfile
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.kernel_fit import KernelFit, KernelHyperparameters
from discrim.models.registry import RecordSchema
from discrim.persistence.preprocessing_schema import PREPROCESSING_SCHEMAS

RECORD_SCHEMAS = (
    RecordSchema(
        "gaussian_fit",
        GaussianFit,
        "hyperparameters parameters classes moments assumption_findings typicality=measured_typicality tuning "
        "held_out_record=measured_record",
    ),
    RecordSchema(
        "gaussian_hyperparameters",
        GaussianHyperparameters,
        "pooling shrinkage target n_components reduced_rank calibration uses_oas",
    ),
    RecordSchema(
        "gaussian_parameters",
        GaussianParameters,
        "means class_weights covariances separators pooling target findings class_pooling",
    ),
    RecordSchema("regularized_covariance", RegularizedCovariance, "empirical shrinkage target_deviations whitener"),
    RecordSchema("separators", Separators, "columns directions standard_deviations centroids"),
    RecordSchema("dense_whitener", DenseWhitener, "matrix columns"),
    RecordSchema("low_rank_whitener", LowRankWhitener, "factor inverse_scales eigenvalues eigenvectors"),
    RecordSchema(
        "moments",
        ClassMoments,
        "classes weight_statistics reference_points mean_offsets scatter_parts by_class distinct_row_count "
        "rounding_error feature_names distinct_row_uncertainty categorical_columns",
    ),
    RecordSchema("class_weights", ClassWeightStatistics, "total_weights weight_norms row_counts fractional_row_count"),
    RecordSchema("gram_scatter", GramScatter, "column_norms cancellation_error correlations"),
    RecordSchema("factored_scatter", FactoredScatter, "column_norms cancellation_error factor"),
    RecordSchema("scatter_factor", ScatterFactor, "blocks"),
    RecordSchema("factor_block", FactorBlock, "rows scale centering_vector"),
    RecordSchema(
        "kernel_fit",
        KernelFit,
        "hyperparameters rule=kernel_rule classes class_weights weights_per_dof feature_names shrinkage typicality "
        "findings tuning has_single_row_class held_out_record=record imputer",
    ),
    RecordSchema(
        "kernel_hyperparameters",
        KernelHyperparameters,
        "kernel gamma degree shrinkage n_landmarks n_components calibration",
    ),
    RecordSchema("kernel_rule", KernelRule, "feature_map coef intercept linear_rule residual_variance"),
    RecordSchema("linear_rule", LinearRule, "means class_weights whitener separators axes"),
    RecordSchema("feature_map", FeatureMap, "standardizer kernel gamma degree landmarks basis"),
    RecordSchema("standardizer", Standardizer, "center inverse_scales class_means"),
    RecordSchema("held_out_record", HeldOutRecord, "inverse_temperature codes margins counts max_missing_count"),
    RecordSchema("typicality", Typicality, "distributions distance_scales"),
    RecordSchema("hotelling_distribution", HotellingDistribution, "rank dof"),
    RecordSchema("empirical_distribution", EmpiricalDistribution, "shift log_distances quantiles tail_slope"),
    RecordSchema("tuning_curve", TuningCurve, "settings loss best loss_name"),
    RecordSchema("finding", Finding, "code severity text"),
    *PREPROCESSING_SCHEMAS,
    RecordSchema(
        "drift_profile",
        DriftProfile,
        "center scales class_proportions counts means variances projection_signs covariances column_edges "
        "column_histograms score_center score_inverse_scales components component_gains axes centroids "
        "fourier_frequencies fourier_coefficients score_counts score_edges score_histograms",
    ),
)
