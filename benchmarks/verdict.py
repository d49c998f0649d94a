"""Coverage and bias of the verdict's error estimate, on simulated data whose true error is known."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.harness import print_header, print_row
from discrim import analyze

TEST_ROWS, COLUMN_COUNT, TRIAL_COUNT = 24_000, 5, 50
# Functions of standard normal X and binary y that make the classes differ.
TRANSFORMS = {
    "noise": lambda X, y: X,
    "faint": lambda X, y: X + 0.35 * y[:, None],
    "shifted": lambda X, y: X + 0.7 * y[:, None],
    "widened": lambda X, y: X * (1 + 0.6 * y[:, None]) + 0.4 * y[:, None],
    "curved": lambda X, y: np.c_[X[:, 0] + (np.sin(2 * X[:, 1]) * 1.5 + 2 * y), X[:, 1:]],
}


def build_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def draw_independent(transform, n, rng):
    y = np.arange(n) % 2
    return build_table(transform(rng.standard_normal((n, COLUMN_COUNT)), y), y)


def draw_clustered(transform, n, rng):
    """Shuffled rows of subjects with 6 rows each and an intraclass correlation of 0.7, in a column of plain name."""
    subjects = rng.permutation(np.arange(n) // 6)
    effects, noise = rng.standard_normal((2, n, COLUMN_COUNT))
    y = subjects % 2
    return build_table(transform(0.7**0.5 * effects[subjects] + 0.3**0.5 * noise, y), y).assign(code=subjects)


def draw_serial(transform, n, rng):
    """An autoregressive series with a lag-1 correlation of 0.9, labeled in runs of 20 rows."""
    X = lfilter([0.19**0.5], [1, -0.9], rng.standard_normal((n + 100, COLUMN_COUNT)), axis=0)[100:]
    y = np.arange(n) // 20 % 2
    return build_table(transform(X, y), y)


def draw_resampled(transform, n, rng):
    return draw_independent(transform, n // 2, rng).sample(n, replace=True, random_state=rng)


def draw_weighted(transform, n, rng):
    return draw_independent(transform, n, rng).assign(weight=rng.integers(500, 5000, n))


def draw_sorted(transform, n, rng):
    return draw_independent(transform, n, rng).sort_values("x0")


def draw_binary(transform, n, rng):
    table = draw_independent(transform, n, rng)
    return build_table((table.drop(columns="label").to_numpy() > 0.3).astype(int), table["label"])


def draw_skewed(transform, n, rng):
    table = draw_independent(transform, n, rng)
    return build_table(np.exp(table.drop(columns="label").to_numpy()), table["label"])


def draw_incomplete(transform, n, rng):
    """Values are missing at random: 30% of the others where the first column is positive, and 5% elsewhere."""
    table = draw_independent(transform, n, rng)
    X = table.drop(columns="label").to_numpy(copy=True)
    X[:, 1:][rng.random((n, COLUMN_COUNT - 1)) < np.where(X[:, :1] > 0, 0.3, 0.05)] = np.nan
    return build_table(X, table["label"])


def draw_contaminated(transform, n, rng):
    table = draw_independent(transform, n, rng)
    X = table.drop(columns="label").to_numpy()
    return build_table(np.where(rng.random((n, 1)) < 0.1, 15 * rng.standard_normal(X.shape), X), table["label"])


def draw_wide(transform, n, rng):
    """The informative columns, and 195 of noise."""
    table = draw_independent(transform, n, rng)
    return build_table(np.c_[table.drop(columns="label"), rng.standard_normal((n, 195))], table["label"])


# Each structure's generator, training rows and expected validation scheme.
STRUCTURES = {
    "clustered": (draw_clustered, 240, "grouped"),
    "serial": (draw_serial, 400, "blocked"),
    "resampled": (draw_resampled, 240, "random"),
    "survey-weighted": (draw_weighted, 120, "random"),
    "sorted": (draw_sorted, 120, "random"),
    "all-binary": (draw_binary, 120, "random"),
    "skewed": (draw_skewed, 120, "random"),
    "incomplete": (draw_incomplete, 120, "random"),
    "contaminated": (draw_contaminated, 120, "random"),
    "wide": (draw_wide, 120, "random"),
}
SCENARIOS = {("independent", name): (draw_independent, 120, "random") for name in TRANSFORMS} | {
    (structure, name): settings for structure, settings in STRUCTURES.items() for name in ("noise", "shifted")
}


def run_trial(draw_table, row_count, expected_scheme, rng):
    table = draw_table(row_count, rng)
    options = {"weights": "weight", "weight_type": "sampling"} if "weight" in table else {}
    analysis, test = analyze(table, "label", **options), draw_table(TEST_ROWS, rng)
    true_error, verdict = 1 - analysis.model.score(test, test["label"]), analysis.verdict
    low, high = verdict.cv_interval
    is_none, has_expected_scheme = verdict.recommended == "none", analysis.validation.scheme == expected_scheme
    p_value = analysis.permutation_test.p_value
    return (
        low <= true_error <= high,
        high - low,
        verdict.cv_error - true_error,
        is_none,
        p_value < 0.05,
        has_expected_scheme,
    )


def run_scenario(structure, classes, trial_count=TRIAL_COUNT):
    (draw_table, row_count, scheme), rng = SCENARIOS[structure, classes], np.random.default_rng(0)
    trials = [run_trial(partial(draw_table, TRANSFORMS[classes]), row_count, scheme, rng) for _ in range(trial_count)]
    coverage, width, bias, none_rate, rejection_rate, scheme_rate = np.mean(trials, axis=0)
    figures = f"{coverage:.0%}", f"{100 * width:.1f}", f"{100 * bias:+.1f}", f"{none_rate:.0%}", f"{rejection_rate:.0%}"
    print_row(structure, classes, *figures, f"{scheme} {scheme_rate:.0%}")


def run():
    print_header("Rows", "Classes", "Coverage", "Width, points", "Bias, points", "`none`", "p < 0.05", "Scheme")
    for structure, classes in SCENARIOS:
        run_scenario(structure, classes)
