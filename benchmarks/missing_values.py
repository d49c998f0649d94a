"""Fits on incomplete rows, beside scikit-learn's iterative imputation followed by its LDA."""

from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import IterativeImputer
from sklearn.pipeline import make_pipeline

from benchmarks.harness import compare_speed, generate_classes, print_comparison_header, time_call
from discrim import LinearDiscriminant

ROW_COUNT, TEST_ROW_COUNT, COLUMN_COUNT, CLASS_COUNT = 20_000, 50_000, 20, 3
MISSING_FRACTION = 0.2


def run():
    complete, y = generate_classes(ROW_COUNT + TEST_ROW_COUNT, COLUMN_COUNT, CLASS_COUNT)
    X = np.where(np.random.default_rng(1).random(complete.shape) < MISSING_FRACTION, np.nan, complete)
    training, test = (X[:ROW_COUNT], y[:ROW_COUNT]), (X[ROW_COUNT:], y[ROW_COUNT:])
    model, peer = LinearDiscriminant(missing="fill"), make_pipeline(IterativeImputer(), LinearDiscriminantAnalysis())
    peer_seconds = time_call(partial(peer.fit, *training))
    errors = [f"{1 - estimator.score(*test):.2%}" for estimator in (model.fit(*training), peer)]
    print_comparison_header("Error", "Peer's error")
    name = f"Fit {ROW_COUNT:,} x {COLUMN_COUNT} with {MISSING_FRACTION:.0%} missing"
    compare_speed(name, partial(model.fit, *training), peer_seconds, 8, *errors)
    fits = (
        partial(LinearDiscriminant(missing=setting).fit, complete[:ROW_COUNT], y[:ROW_COUNT])
        for setting in ("fill", "error")
    )
    compare_speed('Fit complete rows, beside missing="error"', *fits, 0.9, "", "")
