"""Decoding of epochs against MNE with scikit-learn's shrunk `lsqr`, and false alarms on noise."""

from functools import partial

import numpy as np
from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
from scipy.signal import lfilter
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold

from benchmarks.harness import (
    compare_speed,
    format_duration,
    measure_time,
    print_comparison_header,
    print_header,
    print_row,
    time_call,
)
from discrim import LinearDiscriminant, decode_epochs
from discrim.core.runtime.threads import parallel_map

FOLD_COUNT, PERMUTATION_COUNT, SIMULATION_COUNT = 5, 1000, 300
PERMUTED_NAME = f"The same with {PERMUTATION_COUNT:,} permutations, against the peer with none"
# For each shape and shrinkage, the target ratios over time and for generalization.
TARGETS = {(300, 64, 100): {0.1: (20, 15), "auto": (10, 8)}, (300, 306, 30): {0.1: (7, 6), "auto": (7, 6)}}


def generate_epochs(shape, y, effect, rng):
    """Return noise in volts that is correlated over channels and time, with an `effect` in the second half."""
    X = lfilter([0.6], [1, -0.8], rng.standard_normal(shape))
    X += 0.5 * np.roll(X, 1, axis=1)
    X[y == 1, :, shape[2] // 2 :] += rng.normal(0, effect / shape[1] ** 0.5, (shape[1], 1))
    return np.ascontiguousarray(X * 1e-6)


def measure_peer(X, y, shrinkage, generalize):
    """Return MNE's time in seconds. That of generalization is five times the time of one fold."""
    estimator_class = GeneralizingEstimator if generalize else SlidingEstimator
    peer = estimator_class(LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage), verbose=False)
    splits = list(StratifiedKFold(FOLD_COUNT).split(X, y))[: 1 if generalize else None]
    return time_call(partial(cross_val_multiscore, peer, X, y, cv=splits, verbose=False)) * FOLD_COUNT / len(splits)


def measure_floor(X, shrinkage):
    """Return the time of the bare Gram matrices and their solves or eigenvalues, on the thread pool."""
    rows = np.ascontiguousarray(X[len(X) // FOLD_COUNT :].transpose(2, 0, 1))
    blocks = np.array_split(rows.mT if rows.shape[1] < rows.shape[2] else rows, 6) * FOLD_COUNT

    def factorize_block(block):
        gram = block.mT @ block
        return np.linalg.eigvalsh(gram) if shrinkage == "auto" else np.linalg.solve(gram, gram[..., :1])

    return measure_time(partial(parallel_map, factorize_block, blocks, np.inf), 0.3)


def measure_permuted_floor(shape):
    """Return the time of the bare products that apply every permutation's rules to the epochs at every time point."""
    (n, p, time_count), rng = shape, np.random.default_rng(0)
    coef, rows = rng.standard_normal((PERMUTATION_COUNT, p)), rng.standard_normal((p, n))
    return time_count * measure_time(
        partial(parallel_map, lambda _: (coef @ rows).size, range(time_count), np.inf), 0.3
    )


def compare_decoding(shape):
    y = np.arange(shape[0]) % 2
    X, shape_name = generate_epochs(shape, y, 2, np.random.default_rng(0)), " x ".join(map(str, shape))
    for shrinkage, targets in TARGETS[shape].items():
        decode = partial(decode_epochs, LinearDiscriminant(shrinkage=shrinkage), X, y, cv=StratifiedKFold(FOLD_COUNT))
        name, floor = f"{shape_name}, `shrinkage={shrinkage!r}`", format_duration(measure_floor(X, shrinkage))
        peer_time = measure_peer(X, y, shrinkage, generalize=False)
        compare_speed(f"Over time, {name}", decode, peer_time, targets[0], floor)
        permute = partial(decode, n_permutations=PERMUTATION_COUNT, random_state=0)
        compare_speed(PERMUTED_NAME, permute, peer_time, 1, "")
        peer_time = measure_peer(X, y, shrinkage, generalize=True)
        compare_speed(f"Generalization, {name}", partial(decode, generalize=True), peer_time, targets[1], floor)
        if shrinkage != "auto":
            seconds, floor_time = time_call(partial(permute, generalize=True)), measure_permuted_floor(shape)
            durations, ratio = map(format_duration, (seconds, peer_time)), f"{peer_time / seconds:.1f}x"
            print_row(PERMUTED_NAME, *durations, ratio, "", format_duration(floor_time))


def measure_false_alarms(name, y, groups=None, **options):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(SIMULATION_COUNT):
        X = generate_epochs((len(y), 8, 10), y, 0, rng)
        X = X if groups is None else X + X[groups]
        model = LinearDiscriminant(shrinkage=0.1)
        result = decode_epochs(model, X, y, groups=groups, n_permutations=39, random_state=rng, **options)
        alarms.append([result.p_values.min() <= 0.05, any(cluster.p_value <= 0.05 for cluster in result.clusters)])
    print_row(name, *(f"{rate:.1%}" for rate in np.mean(alarms, axis=0)))


def run():
    print_comparison_header("Floor")
    for shape in TARGETS:
        compare_decoding(shape)
    print()
    print_header(f"False alarms in {SIMULATION_COUNT} noise recordings", "Maximum statistic", "Clusters")
    rows = np.arange(100)
    measure_false_alarms("Balanced classes, accuracy", rows % 2)
    measure_false_alarms("Classes of 1 to 3, AUC, generalization", rows % 4 // 3, scoring="roc_auc", generalize=True)
    measure_false_alarms("20 subjects of one class each, accuracy", rows // 5 % 2, rows // 5)
