"""Cross-validation, tuning and permutation tests against scikit-learn with `lsqr`."""

from functools import partial

from sklearn import model_selection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.harness import compare_speed, generate_classes, measure_time, print_comparison_header, time_call
from discrim import LinearDiscriminant, cross_validate, permutation_test
from discrim.core.tuning.search import SHRINKAGE_GRID

PEER = LinearDiscriminantAnalysis(solver="lsqr")


def estimate_error(X, y, cv):
    result = cross_validate(LinearDiscriminant(), X, y, cv)
    return result.error_rate, result.interval


def compare_cross_validation(X, y):
    shape = f"{len(X):,} x {X.shape[1]}, {y.max() + 1} classes"
    fit_peer = partial(PEER.fit, X, y)
    compare_speed(f"Leave-one-out against one fit, {shape}", lambda: estimate_error(X, y, "loo"), fit_peer, 1)
    validate_peer = partial(model_selection.cross_val_score, PEER, X, y, cv=10)
    compare_speed(f"10-fold, {shape}", lambda: estimate_error(X, y, 10), validate_peer, 15)


def compare_tuning(X, y):
    name = f"Tuning shrinkage over {len(SHRINKAGE_GRID)} values, {len(X)} x {X.shape[1]}"
    peer_time = time_call(lambda: model_selection.GridSearchCV(PEER, {"shrinkage": SHRINKAGE_GRID}, cv=5).fit(X, y))
    compare_speed(name, lambda: LinearDiscriminant(shrinkage="cv").fit(X, y), peer_time, 50)


def compare_permutations(X, y):
    name = f"999 permutations, {len(X)} x {X.shape[1]}"
    peer_time = time_call(lambda: model_selection.permutation_test_score(PEER, X, y, n_permutations=999))
    compare_speed(name, lambda: permutation_test(LinearDiscriminant(shrinkage=0), X, y, random_state=0), peer_time, 200)
    unshrunk_time = measure_time(partial(permutation_test, LinearDiscriminant(shrinkage=0), X, y, random_state=0))
    for shrinkage in (0.1, "auto", None):
        run_test = partial(permutation_test, LinearDiscriminant(shrinkage=shrinkage), X, y, random_state=0)
        compare_speed(f"The same with `shrinkage={shrinkage!r}`, against `shrinkage=0`", run_test, unshrunk_time, 0.33)


def run():
    print_comparison_header()
    for n_classes in (2, 10):
        compare_cross_validation(*generate_classes(100_000, 50, n_classes))
    compare_tuning(*generate_classes(500, 300, 3))
    compare_permutations(*generate_classes(200, 64, 2))
