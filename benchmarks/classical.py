"""The linear and quadratic rules against scikit-learn's fastest solvers."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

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
from discrim import LinearDiscriminant, QuadraticDiscriminant

# Rows, columns, classes; then the target ratios for the two fits and for predict_proba.
SHAPES = [
    (1_000_000, 50, 10, 6, 3, 3),
    (4_000_000, 8, 2, 10, 3, 2),
    (60_000, 784, 10, 2, 4, 2),
    (700_000, 70, 7, 6, 3, 3),
    (3_000_000, 11, 3, 10, 3, 2),
    (50_000, 600, 12, 2, 4, 2),
]
# Predictions that are bound by one product: the method, rows, columns, classes, and whether the labels are text.
PREDICTION_JOBS = [
    ("predict_proba", 15_000, 500, 3, False),
    ("predict_proba", 15_000, 500, 10, False),
    ("predict", 50_000, 50, 500, False),
    ("predict", 500_000, 10, 3, True),
    ("score", 500_000, 10, 3, True),
]
PREDICTION_TARGET, MAX_FLOOR_MULTIPLE = 2, 1.25
MODEL_PAIRS = [
    ("LDA", LinearDiscriminant(), LinearDiscriminantAnalysis(solver="lsqr")),
    ("QDA", QuadraticDiscriminant(), QuadraticDiscriminantAnalysis(solver="eigen")),
]


def compare_models(X, y, queries, fit_targets, predict_target):
    shape = f"{len(X):,} x {X.shape[1]}, {y.max() + 1} classes"
    query_description = "one row" if len(queries) == 1 else "the same rows"
    for (name, *models), fit_target in zip(MODEL_PAIRS, fit_targets, strict=True):
        product_time = format_duration(measure_time(lambda: X.T @ X))
        compare_speed(f"{name} fit, {shape}", *(partial(model.fit, X, y) for model in models), fit_target, product_time)
        predictors = (partial(model.predict_proba, queries) for model in models)
        compare_speed(f"{name} predict_proba, {query_description}", *predictors, predict_target, "")


def compare_prediction_with_floor(method, n, p, k, has_text_labels):
    """The floor is the bare product, plus its exponential for probabilities, or the array of text labels."""
    X, codes = generate_classes(n, p, k)
    y = pd.Series(codes).map("class {}".format) if has_text_labels else codes
    X = pd.DataFrame(X).add_prefix("x") if has_text_labels else X
    model, peer = LinearDiscriminant().fit(X, y), LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    coef, values, arguments = model.coef_, np.asarray(X), (X, y) if method == "score" else (X,)

    def compute_floor():
        scores = coef @ values.T
        if method == "predict_proba":
            np.exp(scores, out=scores)
        if has_text_labels:
            model.classes_.take(codes)

    functions = partial(getattr(model, method), *arguments), partial(getattr(peer, method), *arguments), compute_floor
    seconds, peer_time, floor_time = (measure_time(function, budget_seconds=0.4) for function in functions)
    is_met = peer_time >= PREDICTION_TARGET * seconds or seconds <= MAX_FLOOR_MULTIPLE * floor_time
    name = f"LDA {method}, {n:,} x {p}, {k} classes" + ", pandas text labels" * has_text_labels
    durations = map(format_duration, (seconds, peer_time, floor_time))
    print_row(
        name, *durations, f"{peer_time / seconds:.1f}x", f"{seconds / floor_time:.2f}" + ", missed" * (not is_met)
    )


def run():
    print_comparison_header("`X.T @ X`")
    X, y = generate_classes(150, 4, 3)
    compare_models(X, y, X[:1], (2, 2), 3)
    for n, p, k, *fit_targets, predict_target in SHAPES:
        X, y = generate_classes(n, p, k)
        compare_models(X, y, X, fit_targets, predict_target)
    print()
    print_header("Job", "discrim", "Peer", "Floor", "Ratio", "Times the floor")
    for job in PREDICTION_JOBS:
        compare_prediction_with_floor(*job)
    X, y = generate_classes(*SHAPES[0][:3])
    print()
    for name, *models in MODEL_PAIRS:
        fraction, peer_fraction = (measure_peak_memory(partial(model.fit, X, y)) / X.nbytes for model in models)
        print(f"{name} fit, extra memory on 1,000,000 x 50: {fraction:.1%} of the input ({peer_fraction:.0%}).")
