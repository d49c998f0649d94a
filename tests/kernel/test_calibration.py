import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from discrim.core.kernel import calibration


@pytest.mark.parametrize(("k", "max_block_classes"), [(2, 100), (4, 100), (7, 100), (7, 0)])
def test_calibration_minimizes_the_penalized_log_loss(k, max_block_classes, monkeypatch):
    monkeypatch.setattr(calibration, "MAX_BLOCK_CLASSES", max_block_classes)
    rng, codes = np.random.default_rng(0), np.arange(300) % k
    scores = 0.5 * np.eye(k)[:, codes] + 0.3 * rng.normal(size=(k, 300))
    weights = rng.uniform(0.5, 2, 300)
    centered = scores - np.average(scores, axis=1, weights=weights)[:, None]

    def compute_logits(parameters):
        gain, bias, offsets = np.split(parameters, [1, k + 1])
        return (gain * np.eye(k) + offsets.reshape(k, k)) @ centered + bias[:, None]

    def compute_loss(parameters):
        penalty = np.sum((parameters[: k + 1] / 20) ** 2) / 2 + np.sum((parameters[k + 1 :] / 2) ** 2) / 2
        return penalty - weights @ log_softmax(compute_logits(parameters), axis=0)[codes, np.arange(300)]

    expected = softmax(
        compute_logits(minimize(compute_loss, np.zeros(k * k + k + 1), method="L-BFGS-B", tol=1e-12).x), axis=0
    )
    matrix, bias = calibration.fit_calibration(scores, codes, weights)
    assert_allclose(softmax(matrix @ scores + bias[:, None], axis=0), expected, atol=2e-3)
