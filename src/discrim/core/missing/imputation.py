"""Conditional means that do not use a row's label, for methods that need complete rows."""

from dataclasses import replace

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.data.feature_matrix import DenseMatrix, IncompleteMatrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.moments.class_moments import ClassMoments


def estimate_imputer(moments: ClassMoments) -> GaussianParameters:
    """Return the parameters of the default rule: quadratic if `moments` has class scatters, and otherwise linear."""
    return estimate_parameters(moments, GaussianHyperparameters(pooling=0.0 if moments.by_class else 1.0))


def impute_rows(data: LabeledData, imputer: GaussianParameters) -> LabeledData:
    """Return `data` with conditional means for NaN. A filled value reveals no more of the label than the row does."""
    values = IncompleteMatrix.from_matrix(data.rows).map_blocks(MarginalGaussians.from_parameters(imputer).fill_rows)
    # The imputer treats a column with too few observed values as a constant, and so must the filled rows.
    is_constant = np.isclose(imputer.means, imputer.means[0], rtol=1e-13, atol=0).all(axis=0)
    is_constant &= ~np.any([covariance.empirical.column_norms for covariance in imputer.covariances], axis=0)
    values[:, is_constant] = imputer.means[0, is_constant]
    rows = DenseMatrix(values, data.rows.names, data.rows.rounding_error, data.rows.categorical_columns)
    return replace(data, rows=rows)
