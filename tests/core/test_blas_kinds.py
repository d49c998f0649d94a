"""The accumulation code path depends on the BLAS kernels. Every path must match the reference sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from discrim import ClassMoments
from discrim.core.data import class_aggregation
from discrim.core.moments import centering


@pytest.mark.parametrize("has_kernels", [True, False])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("scatters", [True, False])
@pytest.mark.parametrize(("p", "k"), [(1, 2), (12, 3), (12, 8), (40, 30)])
def test_every_code_path_gives_the_same_moments(monkeypatch, has_kernels, order, scatters, p, k):
    for module in (class_aggregation, centering):
        monkeypatch.setattr(module, "has_small_matrix_kernels", lambda: has_kernels)
    rng = np.random.default_rng(0)
    y, weights = rng.integers(k, size=20_000), rng.integers(3, size=20_000)
    X = np.asarray(rng.normal(size=(len(y), p)) + 10 * y[:, None], order=order)
    moments = ClassMoments.from_data(X, y, weights, scatters=scatters)
    means = np.array([np.average(X, axis=0, weights=weights * (y == code)) for code in range(k)])
    residuals = X - means[y]
    assert_allclose(moments.means, means, atol=1e-10)
    assert_allclose(moments.within, (residuals.T * weights) @ residuals, atol=1e-7)
