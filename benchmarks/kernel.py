"""The kernel model against scikit-learn's Nystroem map followed by its LDA."""

import math
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from benchmarks.harness import (
    compare_speed,
    format_duration,
    generate_classes,
    measure_peak_memory,
    measure_time,
    print_comparison_header,
    print_header,
    print_row,
)
from discrim import KernelDiscriminant
from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.runtime.threads import parallel_map, split_range, split_slice


def build_peer(landmark_count):
    feature_map = Nystroem(gamma=0.05, n_components=landmark_count, random_state=0)
    return make_pipeline(feature_map, LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01))


def build_floor(row_count, column_count, landmark_count):
    """Return the bare products and exponentials of a prediction, in blocks that stay in cache, on every thread."""
    rng, block_rows = np.random.default_rng(0), CACHE_BLOCK_SIZE // landmark_count
    rows, landmarks = rng.normal(size=(row_count, column_count)), rng.normal(size=(column_count, landmark_count)) / 10

    def evaluate_span(span):
        exponents = np.empty((block_rows, landmark_count))
        for block in split_slice(span, block_rows):
            out = exponents[: block.stop - block.start]
            np.exp(np.matmul(rows[block], landmarks, out=out), out=out)

    return lambda: parallel_map(evaluate_span, split_range(row_count, 8), math.inf)


def run():
    print_comparison_header()
    X, y = generate_classes(200_000, 20, 3)
    model, peer = KernelDiscriminant(gamma=0.05, shrinkage=0.01, n_landmarks=500), build_peer(500)
    compare_speed("Fit, 200,000 x 20, 500 landmarks", lambda: model.fit(X, y), lambda: peer.fit(X, y), 5)
    compare_speed("predict, the same rows", lambda: model.predict(X), lambda: peer.predict(X), 10)
    predict_seconds, floor_seconds = measure_time(lambda: model.predict(X)), measure_time(build_floor(*X.shape, 500))
    peak_bytes = measure_peak_memory(lambda: model.fit(X, y))

    X, y = generate_classes(300, 20, 3)
    settings = KernelDiscriminant().fit(X, y).tuning_.settings
    grid = {"nystroem__gamma": settings["gamma"], "lineardiscriminantanalysis__shrinkage": settings["shrinkage"]}
    search = GridSearchCV(build_peer(240), grid)
    compare_speed("Tuning, 300 x 20", lambda: KernelDiscriminant().fit(X, y), lambda: search.fit(X, y), 10)

    floor = f"{format_duration(floor_seconds)}, and predict takes {predict_seconds / floor_seconds:.2f}x that"
    print(f"\nThe bare product and exponential take {floor}.")
    print(f"Extra memory of the first fit: {peak_bytes / 1e6:.0f} MB.\n")
    print_header("Default fit", "Time")
    for n, p in (200, 10), (770, 5), (1400, 30), (100, 6000), (20_000, 20), (1_000_000, 20):
        X, y = generate_classes(n, p, 3)
        print_row(f"{n:,} x {p:,}", format_duration(measure_time(partial(KernelDiscriminant().fit, X, y))))
