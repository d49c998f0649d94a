"""The kernel model on wide data, which it reads in small blocks of rows."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import scale

from discrim import KernelDiscriminant
from discrim.core.data import feature_matrix
from discrim.models.access import get_fitted_model


def make_wide_data(n, p):
    rng, y = np.random.default_rng(0), np.arange(n) % 3
    return rng.normal(size=(n, p)) + 0.2 * y[:, None], y


@pytest.mark.parametrize(
    ("kernel", "kernel_options"), [("rbf", {}), ("poly", {"degree": 2, "coef0": 1})], ids=["rbf", "poly"]
)
def test_similarities_match_sklearn_kernels(kernel, kernel_options):
    X, y = make_wide_data(30, 400)
    model = KernelDiscriminant(kernel=kernel, gamma=0.002, degree=2).fit(X, y)
    actual = get_fitted_model(model).fit.rule.feature_map.compute_similarities(X)
    assert_allclose(actual, pairwise_kernels(scale(X), metric=kernel, gamma=0.002, **kernel_options))


def test_results_are_independent_of_block_size(monkeypatch):
    X, y = make_wide_data(60, 400)
    single_block = KernelDiscriminant().fit(X, y)
    monkeypatch.setattr(feature_matrix, "MAX_DENSE_BLOCK_SIZE", 7 * 400)
    multiple_blocks = KernelDiscriminant().fit(sparse.csr_array(X), y)
    assert_allclose(multiple_blocks.predict_proba(X), single_block.predict_proba(X), atol=1e-7)
    assert_allclose(multiple_blocks.typicality(X), single_block.typicality(X), atol=1e-7)


def test_sparse_fit_densifies_only_the_landmarks(monkeypatch):
    X = sparse.random_array((150, 20_000), density=0.002, rng=0, format="csr")
    monkeypatch.setattr(feature_matrix, "MAX_DENSE_BLOCK_SIZE", 2**17)
    tracemalloc.start()
    KernelDiscriminant().fit(X, np.arange(150) % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 8 * 150 * 20_000


def test_typicality_with_fixed_gamma_is_uniform_for_new_rows():
    X, y = make_wide_data(1060, 500)
    models = (KernelDiscriminant(gamma=0.002).fit(X[rows], y[rows]) for rows in np.arange(600).reshape(10, 60))
    typicality = np.array([model.typicality(X[600:])[np.arange(460), y[600:]] for model in models])
    assert np.mean(typicality < 0.05) == pytest.approx(0.05, abs=0.03)
