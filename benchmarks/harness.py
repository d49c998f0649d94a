"""Time and memory measurement, synthetic data and Markdown output, shared by all suites."""

import time
import tracemalloc

import numpy as np

BLAS_SPIN_SECONDS = 0.12  # Idle BLAS threads busy-wait this long, which would slow the next measurement.


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_time(function, budget_seconds=1.0):
    """Return the minimum time of `function` in seconds, over repeated calls that take about `budget_seconds`."""
    time.sleep(BLAS_SPIN_SECONDS)
    times, total = [], 0.0
    while total < budget_seconds or (len(times) < 3 and total < 3 * budget_seconds):
        times.append(time_call(function))
        total += times[-1]
    return min(times)


def measure_peak_memory(function):
    """Return the peak bytes that Python and NumPy allocated during `function`, excluding its input."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def generate_classes(n, p, k):
    """Return X and y for overlapping Gaussian classes with correlated columns and means far from the origin."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n) % k)
    X = rng.standard_normal((n, p))
    X += 0.5 * rng.standard_normal((n, 1))
    X += rng.normal(3, 2 / p**0.5, (k, p))[y]
    return X, y


def format_duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / scale:.3g} {unit}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_comparison_header(*extra_cells):
    print_header("Job", "discrim", "Peer", "Ratio", "Target", *extra_cells)


def compare_speed(name, function, peer, target, *extra_cells):
    """Print both times and their ratio. `peer` is a function, or a time in seconds."""
    seconds, peer_seconds = measure_time(function), peer if isinstance(peer, float) else measure_time(peer)
    ratio = peer_seconds / seconds
    status = f"{target}x" + ("" if ratio >= target else ", missed")
    print_row(name, format_duration(seconds), format_duration(peer_seconds), f"{ratio:,.1f}x", status, *extra_cells)
