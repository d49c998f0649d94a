"""Both shrinkage paths agree with explicit inverses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from discrim.core.batched.covariances import CovarianceStack
from discrim.core.batched.shrinkage_paths import SpectralPath, TridiagonalPath
from discrim.core.covariance.auto_shrinkage import AUTO_SHRINKAGE_GRID

CONTRASTS = np.array([[-1.0, 0], [0, -1], [1, -1]])


@pytest.mark.parametrize("is_tridiagonal", [False, True])
@pytest.mark.parametrize(("n", "p", "rank"), [(40, 12, 12), (40, 12, 9), (12, 30, 12), (12, 30, 5)])
def test_path_matches_explicit_inverses(n, p, rank, is_tridiagonal):
    rng = np.random.default_rng(0)
    residuals, differences = rng.standard_normal((1, n, rank)) @ rng.standard_normal((rank, p)), rng.random((1, 2, p))
    covariances = CovarianceStack.from_residuals(residuals, n, "diagonal")
    if is_tridiagonal:
        path = TridiagonalPath.from_differences(covariances, differences)
    else:
        path = SpectralPath.from_differences(covariances.decompose(), differences)

    rows, amounts = residuals[0] / np.linalg.norm(residuals[0], axis=0), AUTO_SHRINKAGE_GRID[:, None, None]
    inverses = np.linalg.inv((1 - amounts) * (rows.T @ rows) + amounts * np.eye(p))
    pair_differences, is_deficient = CONTRASTS @ differences[0], np.array([rank < p])
    solutions = pair_differences @ inverses
    distances, variances = path.compute_pair_forms(CONTRASTS, is_deficient)
    assert_allclose(distances[0].T, np.vecdot(solutions, pair_differences), rtol=1e-6)
    assert_allclose(variances[0].T, np.square(solutions @ rows.T).sum(axis=2), rtol=1e-3)
    assert_allclose(path.solve(AUTO_SHRINKAGE_GRID[[9]], is_deficient)[0], differences[0] @ inverses[9], atol=1e-10)
    remainders = differences[0] - differences[0] @ np.linalg.pinv(rows, rtol=1e-10) @ rows
    assert_allclose(path.remainder_sums, np.square(remainders).sum(), rtol=0.05, atol=1e-10)
    assert np.count_nonzero(path.eigenvalues) == rank
