import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_info, threadpool_limits

from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant
from discrim.core.runtime import threads


def generate_data(n=60_000, p=20):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n)
    return rng.normal(size=(n, p)) + y[:, None] / 4, y


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.mark.parametrize("model", [LinearDiscriminant, QuadraticDiscriminant])
def test_concurrent_callers_agree_and_restore_blas_thread_counts(model):
    X, y = generate_data()
    with threadpool_limits(2):
        initial_counts, expected = get_blas_thread_counts(), model().fit(X, y).predict_proba(X)
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(lambda _: model().fit(X, y).predict_proba(X), range(12)))
        with pytest.raises(InputError, match="NaN"):
            model().fit(np.r_[X[1:], X[:1] * np.nan], y)
        assert get_blas_thread_counts() == initial_counts
    for result in results:
        assert_allclose(result, expected, atol=1e-13)


def test_single_thread_limit_is_respected_with_equal_results(monkeypatch):
    X, y = generate_data()
    with threadpool_limits(2):
        expected = LinearDiscriminant().fit(X, y).predict_proba(X)
    monkeypatch.setattr(
        threads, "_get_thread_pool", lambda: pytest.fail("A thread pool was requested with a thread limit of 1.")
    )
    with threadpool_limits(1):
        assert_allclose(LinearDiscriminant().fit(X, y).predict_proba(X), expected, atol=1e-14)


def test_joblib_workers_match_serial_results():
    X, y = generate_data()
    serial, parallel = (
        cross_val_predict(LinearDiscriminant(), X, y, cv=2, method="predict_proba", n_jobs=job_count)
        for job_count in (1, 2)
    )
    assert_allclose(parallel, serial, atol=1e-13)


def test_interrupt_cancels_pending_tasks_and_restores_blas_thread_counts():
    started, main_thread_id = [], threading.main_thread().ident

    def run_task(index):
        started.append(index)
        if index == 20:
            signal.pthread_kill(main_thread_id, signal.SIGINT)
        threading.Event().wait(0.005)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with threadpool_limits(2):
            initial_counts = get_blas_thread_counts()
            with pytest.raises(KeyboardInterrupt):
                threads.parallel_map(run_task, range(400), work=1e12)
            assert get_blas_thread_counts() == initial_counts
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(started) < 400


class ThreadLocalBlas(threading.local):
    """A mock of MKL and of its controller: each thread has its own thread count."""

    num_threads = 2

    @property
    def lib_controllers(self):
        return [self]

    @contextmanager
    def limit(self, limits):
        previous_count, self.num_threads = self.num_threads, limits
        yield
        self.num_threads = previous_count


def run_overlapping_limits():
    """Enter the limit in this thread and then in another, and leave it in the same order."""
    other_limit = threads.limit_blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with threads.limit_blas_threads():
            pool.submit(other_limit.__enter__).result()
        pool.submit(other_limit.__exit__, None, None, None).result()


def test_overlapping_callers_restore_a_process_wide_limit():
    with threadpool_limits(2):
        initial_counts = get_blas_thread_counts()
        run_overlapping_limits()
        assert get_blas_thread_counts() == initial_counts


def test_thread_local_limit_reaches_workers_and_is_restored(monkeypatch):
    blas, barrier = ThreadLocalBlas(), threading.Barrier(2, timeout=10)
    monkeypatch.setattr(threads, "_find_controllers", lambda user_api: [blas])

    def read_thread_count(_):
        barrier.wait()
        return blas.num_threads

    assert threads.parallel_map(read_thread_count, range(2), work=1e12) == [1, 1]
    run_overlapping_limits()
    assert blas.num_threads == 2


@pytest.mark.parametrize(
    ("environment", "has_openmp", "expected"),
    [
        ({}, False, 8),
        ({}, True, 2),
        ({"OMP_NUM_THREADS": "3,2"}, False, 3),
        ({"VECLIB_MAXIMUM_THREADS": "1", "OMP_NUM_THREADS": "4"}, False, 1),
        ({"OMP_NUM_THREADS": "0", "MKL_NUM_THREADS": "many"}, False, 8),
    ],
)
def test_worker_count_without_a_visible_blas(monkeypatch, environment, has_openmp, expected):
    controllers = {"blas": [], "openmp": [ThreadLocalBlas()] * has_openmp}
    monkeypatch.setattr(threads, "_find_controllers", controllers.get)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    for name in threads.THREAD_COUNT_VARIABLES:
        monkeypatch.setenv(name, environment.get(name, ""))
    with threads.limit_blas_threads() as worker_count:
        assert worker_count == expected
    assert not threads.has_small_matrix_kernels.__wrapped__()
