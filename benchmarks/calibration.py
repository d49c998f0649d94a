"""Calibration, typicality and set coverage of the default linear rule, on new rows."""

import numpy as np

from benchmarks.harness import print_header, print_row
from discrim import LinearDiscriminant

TRIAL_COUNT, TEST_ROWS, CLASS_COUNT = 20, 3000, 3
NOISES = {
    "Gaussian": lambda rng, n, p: rng.standard_normal((n, p)),
    "skewed": lambda rng, n, p: np.exp(rng.standard_normal((n, p))) / 2,
    "heavy-tailed": lambda rng, n, p: rng.standard_normal((n, p)) / np.sqrt(rng.chisquare(3, (n, 1)) / 3),
}
SHAPES = [(2000, 8), (90, 1000)]


def run_trial(draw_noise, n, p, rng):
    y = np.arange(n + TEST_ROWS) % CLASS_COUNT
    X = draw_noise(rng, len(y), p) + rng.normal(0, 0.85 / p**0.28, (CLASS_COUNT, p))[y]
    model, textbook = (LinearDiscriminant(calibration=setting).fit(X[:n], y[:n]) for setting in ("auto", False))
    X, y, rows = X[n:], y[n:], np.arange(TEST_ROWS)
    typicality, sets = model.typicality(X)[rows, y], model.predict_sets(X, 0.9)
    confidences = (estimator.predict_proba(X).max(axis=1).mean() for estimator in (model, textbook))
    rates = np.mean([typicality < 0.05, typicality < 0.01, sets[rows, y]], axis=1)
    return model.score(X, y), *confidences, *rates, sets.sum(axis=1).mean()


def run():
    columns = "Accuracy", "Confidence", "Uncalibrated", "Typicality < 0.05", "< 0.01", "90% sets cover", "Set size"
    print_header("Classes", "Rows x columns", *columns)
    for n, p in SHAPES:
        for name, draw_noise in NOISES.items():
            rng = np.random.default_rng(0)
            *rates, set_size = np.mean([run_trial(draw_noise, n, p, rng) for _ in range(TRIAL_COUNT)], axis=0)
            print_row(name, f"{n:,} x {p:,}", *(f"{rate:.1%}" for rate in rates), f"{set_size:.2f}")
