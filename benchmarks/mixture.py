"""The mixture model: fit time against GaussianMixture and the kernel model, and held-out errors beside R's."""

from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.harness import compare_speed, print_comparison_header, print_header, print_row, time_call
from benchmarks.peer_splits import PEERS_DIRECTORY, generate_splits
from discrim import KernelDiscriminant, LinearDiscriminant, MixtureDiscriminant

# The target, and the errors of mda::mda and mclust::MclustDA in R 4.5.3 on the same splits.
REFERENCE_ERRORS = {"thyroid2": (0.05, 0.102, 0.034), "waveform": (0.145, 0.149, 0.144)}


def generate_modes(n, p, k=3, mode_count=3):
    rng = np.random.default_rng(0)
    y, modes = rng.integers(k, size=n), rng.integers(mode_count, size=n)
    return rng.standard_normal((n, p)) + rng.standard_normal((k, mode_count, p))[y, modes], y


def fit_gaussian_mixtures(X, y, covariance_type):
    return [GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X[y == k]) for k in np.unique(y)]


def print_speeds():
    X, y = generate_modes(50_000, 20)
    print_comparison_header()
    for covariance, peer_type in ("pooled", "tied"), ("subclass", "full"):
        fit = partial(MixtureDiscriminant(n_subclasses=3, covariance=covariance).fit, X, y)
        name = f"50,000 x 20, 3 subclasses, {covariance}, against GaussianMixture"
        compare_speed(name, fit, partial(fit_gaussian_mixtures, X, y, peer_type), 4)
    kernel_seconds = time_call(partial(KernelDiscriminant().fit, X, y))
    name = "50,000 x 20, defaults, against KernelDiscriminant"
    compare_speed(name, partial(MixtureDiscriminant().fit, X, y), kernel_seconds, 3)


def compute_mean_error(model, name):
    return 1 - np.mean([model.fit(X, y).score(*test) for X, y, *test in generate_splits(name)])


def print_errors():
    print_header("Data", "Mixture", "Linear", "Target", "`mda::mda`", "`mclust::MclustDA`")
    for name, reference_errors in REFERENCE_ERRORS.items():
        errors = [compute_mean_error(model, name) for model in (MixtureDiscriminant(), LinearDiscriminant())]
        print_row(f"`{name}`", *(f"{error:.1%}" for error in (*errors, *reference_errors)))


def run():
    print_speeds()
    if PEERS_DIRECTORY.is_dir():
        print()
        print_errors()
