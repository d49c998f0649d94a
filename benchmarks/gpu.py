"""Fits, predictions and permuted decoding on a GPU, against the matrix product alone, scikit-learn and two cores."""

import importlib.util
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from threadpoolctl import threadpool_limits

from benchmarks.harness import format_duration, measure_time, print_header, print_row
from discrim import LinearDiscriminant, QuadraticDiscriminant, cross_validate, decode_epochs
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace

SHAPES = [(10_000_000, 100, 10), (1_280_000, 768, 1000)]  # Rows, columns, classes.
EPOCH_SHAPES = [(300, 64, 100), (300, 306, 30), (1000, 128, 500)]
MAX_PRODUCT_MULTIPLE, FIT_TARGET, DECODING_TARGET = 2, 3, 20
CHECKED_ROW_COUNT, PERMUTATION_COUNT = 100_000, 1000


class Library(NamedTuple):
    name: str
    sample_normal: Callable  # From a shape to float64 values on the GPU.
    synchronize: Callable  # Waits for the result that it is given.
    release_memory: Callable

    def measure_time(self, function, *arguments, **options):
        function(*arguments, **options)  # Kernels are compiled or loaded on first use.
        return measure_time(lambda: self.synchronize(function(*arguments, **options)), budget_seconds=0.3)


def find_libraries():
    """Yield every installed library that has a GPU."""
    if importlib.util.find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
        torch.manual_seed(0)
        name = f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}"
        sample_normal = partial(torch.randn, dtype=torch.float64, device="cuda")
        yield Library(name, sample_normal, lambda _: torch.cuda.synchronize(), torch.cuda.empty_cache)
    if importlib.util.find_spec("cupy"):
        cupy = importlib.import_module("cupy")
        name = f"CuPy {cupy.__version__}, {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}"
        sample_normal, pool = cupy.random.default_rng(0).standard_normal, cupy.get_default_memory_pool()
        yield Library(name, sample_normal, lambda _: cupy.cuda.Device().synchronize(), pool.free_all_blocks)
    if importlib.util.find_spec("jax") and (jax := importlib.import_module("jax")).default_backend() == "gpu":
        jax.config.update("jax_enable_x64", True)
        keys = iter(jax.random.split(jax.random.key(0), 100))
        name = f"JAX {jax.__version__}, {jax.devices()[0].device_kind}"
        yield Library(name, lambda shape: jax.random.normal(next(keys), shape), jax.block_until_ready, jax.clear_caches)


def generate_device_classes(library, n, p, k):
    """Return data like that of `harness.generate_classes`, generated on the device with means near 0."""
    X = library.sample_normal((n, p))
    y = copy_to_device(X, np.random.default_rng(0).integers(k, size=n))
    X += 0.5 * library.sample_normal((n, 1))
    X += (library.sample_normal((k, p)) * (2 / p**0.5))[y]
    return X, y


def measure_peer_fit(library, X, y):
    """Return the time of the fastest solver that takes this library's arrays, or None if none does."""
    times = []
    for solver in ("svd", "lsqr"):
        with suppress(MemoryError, RuntimeError, TypeError, ValueError):
            times.append(library.measure_time(LinearDiscriminantAnalysis(solver=solver).fit, X, y))
    return min(times, default=None)


def measure_difference(X, y):
    """Return the largest difference between the probabilities of a fit on the device and of one in NumPy."""
    X, y = X[:CHECKED_ROW_COUNT], y[:CHECKED_ROW_COUNT]
    actual = LinearDiscriminant().fit(X, y).predict_proba(X[:1000])
    expected = LinearDiscriminant().fit(copy_to_host(X), copy_to_host(y)).predict_proba(copy_to_host(X[:1000]))
    return np.abs(copy_to_host(actual) - expected).max()


def benchmark_shape(library, n, p, k):
    def print_result(name, seconds, peer_time=None, has_target=False):
        multiple, ratio = seconds / product_time, peer_time and peer_time / seconds
        misses = [has_target and multiple > MAX_PRODUCT_MULTIPLE, has_target and ratio and ratio < FIT_TARGET]
        product_note, peer_note = (", missed" if is_missed else "" for is_missed in misses)
        peer_cells = (format_duration(peer_time), f"{ratio:.1f}x{peer_note}") if ratio else ("", "")
        print_row(name, format_duration(seconds), f"{multiple:.1f}{product_note}", *peer_cells)

    X, y = generate_device_classes(library, n, p, k)
    xp, model, product_time = get_namespace(X), LinearDiscriminant(), library.measure_time(lambda: X.T @ X)
    print_result(f"`X.T @ X`, {n:,} x {p}", product_time)
    peer_time = measure_peer_fit(library, X, y)
    print_result(f"Linear fit, {k:,} classes", library.measure_time(model.fit, X, y), peer_time, has_target=True)
    for method in ("predict", "predict_proba"):
        print_result(f"`{method}`", library.measure_time(getattr(model, method), X))
    if k <= p:
        print_result("Quadratic fit", library.measure_time(QuadraticDiscriminant().fit, X, y))
        print_result("Five-fold `cross_validate`", library.measure_time(cross_validate, model, X, y, cv=5))
    print_result("Linear fit, float32", library.measure_time(model.fit, xp.astype(X, xp.float32), y))
    X += 1000
    print_result("Linear fit, means far from 0", library.measure_time(model.fit, X, y))
    print_row("Largest difference from NumPy's probabilities", f"{measure_difference(X, y):.0e}", "", "", "")


def benchmark_decoding(library, shape):
    X, y = library.sample_normal(shape), np.arange(shape[0]) % 2
    host_X = copy_to_host(X)
    decode = partial(decode_epochs, LinearDiscriminant(shrinkage=0.1), n_permutations=PERMUTATION_COUNT, random_state=0)
    with threadpool_limits(2):
        host_time, expected = measure_time(partial(decode, host_X, y)), decode(host_X, y)
    seconds, difference = library.measure_time(decode, X, y), np.abs(decode(X, y).p_values - expected.p_values).max()
    ratio = f"{host_time / seconds:.1f}x" + (", missed" if host_time < DECODING_TARGET * seconds else "")
    print_row(" x ".join(map(str, shape)), *map(format_duration, (seconds, host_time)), ratio, f"{difference:.0e}")


def benchmark_library(library):
    print(f"\n{library.name}\n")
    print_header("Job", "discrim", "Times `X.T @ X`", "scikit-learn", "Ratio")
    for shape in SHAPES:
        benchmark_shape(library, *shape)
    print()
    print_header(f"Decoding, {PERMUTATION_COUNT:,} permutations", "GPU", "Two cores", "Ratio", "Difference in p-values")
    for shape in EPOCH_SHAPES:
        benchmark_decoding(library, shape)
    library.release_memory()


def run():
    if "SCIPY_ARRAY_API" not in os.environ:
        print("This suite needs a GPU, PyTorch, CuPy or JAX, and SCIPY_ARRAY_API=1 in the environment.")
        return
    with config_context(array_api_dispatch=True):
        for library in find_libraries():
            benchmark_library(library)
