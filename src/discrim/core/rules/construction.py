"""Classification rules from Gaussian parameters."""

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule

type GaussianRule = LinearRule | QuadraticRule


def build_linear_rule(parameters: GaussianParameters) -> LinearRule:
    (covariance,) = parameters.covariances
    return LinearRule(parameters.means, parameters.class_weights, covariance.whitener, parameters.separators)


def build_rule(parameters: GaussianParameters) -> GaussianRule:
    if parameters.has_shared_covariance:
        return build_linear_rule(parameters)
    whiteners = tuple(covariance.whitener for covariance in parameters.covariances)
    return QuadraticRule(parameters.means, whiteners, parameters.separators)
