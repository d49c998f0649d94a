"""The sparse model: speed against scikit-learn's MultiTaskLassoCV, and errors beside those of R's packages."""

import numpy as np
from sklearn.linear_model import MultiTaskLassoCV

from benchmarks.harness import compare_speed, print_comparison_header, print_header, print_row, time_call
from benchmarks.peer_splits import PEERS_DIRECTORY, generate_splits
from discrim.models.sparse.estimator import SparseDiscriminant

# The target, then the errors and column counts of sda, pamr and glmnet, from the splits' README.
PUBLISHED_ERRORS = {
    "colon": ("18 [80]", "16.3 [124]", "14.7 [44]", "19.5 [12]"),
    "prostate": ("10 [80]", "7.1 [496]", "9.0 [4]", "9.0 [26]"),
    "lymphoma": ("2.5 [80]", "0.0 [162]", "4.2 [2942]", "0.0 [26]"),
}


def compare_tuned_fit(class_count):
    rng, y = np.random.default_rng(0), np.arange(200) % class_count
    X = rng.standard_normal((200, 10_000))
    X[:, :20] += rng.normal(0, 0.6, (class_count, 20))[y]
    peer_seconds = time_call(lambda: MultiTaskLassoCV(alphas=20, eps=0.05, cv=5).fit(X, np.eye(class_count)[y]))
    name = f"Tuned fit, 200 x 10,000, {class_count} classes, against MultiTaskLassoCV"
    compare_speed(name, lambda: SparseDiscriminant().fit(X, y), peer_seconds, 4)


def format_error(name):
    results = []
    for X, y, *test in generate_splits(name):
        model = SparseDiscriminant().fit(X, y)
        results.append((100 * (1 - model.score(*test)), len(model.selected_)))
    return "{:.1f} [{:.0f}]".format(*np.mean(results, axis=0))


def run():
    print_comparison_header()
    for class_count in 2, 4:
        compare_tuned_fit(class_count)
    if PEERS_DIRECTORY.is_dir():
        print()
        print_header("Error in % [columns]", "Sparse", "Target", "sda", "pamr", "glmnet")
        for name, published in PUBLISHED_ERRORS.items():
            print_row(name, format_error(name), *published)
