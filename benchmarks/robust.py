"""The robust model: speed against scikit-learn's MinCovDet, and errors beside those of rrcov."""

import numpy as np
from sklearn.covariance import MinCovDet

from benchmarks.harness import (
    compare_speed,
    generate_classes,
    print_comparison_header,
    print_header,
    print_row,
    time_call,
)
from benchmarks.peer_splits import PEERS_DIRECTORY, generate_splits
from discrim import LinearDiscriminant
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.models.robust.estimator import RobustDiscriminant

# The target, then the errors of Linda and QdaCov (alpha 0.75) and of Linda with MRCD, from the splits' README.
PUBLISHED_ERRORS = {
    "diabetes_reaven": ("12", "11.1 / 10.7", "9.8 / 10.7", "12.3 / 13.0"),
    "salmon": ("7", "6.3 / 6.3", "6.0 / 6.3", "8.7 / 9.0"),
    "olitos": ("17", "fails", "fails", "25.0 / 24.2"),
}


def add_gross_errors(X, split_index):
    X, rng = X.copy(), np.random.default_rng([2027, split_index, 1])
    rows = rng.choice(len(X), round(0.1 * len(X)), replace=False)
    X[rows] = X.mean(axis=0) + 10 * X.std(axis=0) * rng.standard_normal((len(rows), X.shape[1]))
    return X


def format_errors(model, name):
    with suppress_assumption_warnings():
        accuracies = [
            [model.fit(rows, y).score(*test) for rows in (X, add_gross_errors(X, index))]
            for index, (X, y, *test) in enumerate(generate_splits(name))
        ]
    return " / ".join(f"{100 * (1 - accuracy):.1f}" for accuracy in np.mean(accuracies, axis=0))


def run():
    X, y = generate_classes(20_000, 20, 3)
    peer_seconds = time_call(lambda: [MinCovDet(random_state=0).fit(X[y == code]) for code in range(3)])
    print_comparison_header()
    compare_speed(
        "Fit 20,000 x 20, against MinCovDet by class", lambda: RobustDiscriminant().fit(X, y), peer_seconds, 30
    )
    if PEERS_DIRECTORY.is_dir():
        print()
        print_header("Error in %, clean / gross errors", "Robust", "Linear", "Target", "Linda", "QdaCov", "Linda, MRCD")
        for name, published in PUBLISHED_ERRORS.items():
            print_row(
                name, format_errors(RobustDiscriminant(), name), format_errors(LinearDiscriminant(), name), *published
            )
