"""Simulated epochs, and a reference decoding that refits the model for every time point and fold."""

import numpy as np
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.metrics import roc_auc_score


def make_epochs(n=60, p=12, time_count=4, k=2, seed=0, effect=1.0):
    """Return noise correlated over channels and time, with unbalanced classes that differ in the second half."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % (k + 1) % k)
    X = lfilter([0.6], [1, -0.8], rng.standard_normal((n, p, time_count + 10)))[:, :, 10:]
    X += 0.5 * np.roll(X, 1, axis=1) + rng.standard_normal((n, 1, 1))
    X[:, :, time_count // 2 :] += rng.normal(0, 2 * effect / p**0.5, (k, p, 1))[y]
    return X, y


def score_model(model, X, y, scoring):
    if scoring == "roc_auc":
        if len(model.classes_) > 2:
            return roc_auc_score(y, model.predict_proba(X), multi_class="ovr")
        has_margin = hasattr(model, "decision_function")
        return roc_auc_score(y, model.decision_function(X) if has_margin else model.predict_proba(X)[:, 1])
    is_correct = model.predict(X) == y
    return is_correct.mean() if scoring == "accuracy" else np.mean([is_correct[y == c].mean() for c in np.unique(y)])


def refit_times(model, X, y, splits, scoring="accuracy", generalize=False):
    time_count = X.shape[2]
    scores = np.zeros((time_count, time_count if generalize else 1))
    for train, test in splits:
        for time in range(time_count):
            fitted = clone(model).fit(X[train, :, time], y[train])
            test_times = range(time_count) if generalize else [time]
            scores[time] += [score_model(fitted, X[test, :, other], y[test], scoring) for other in test_times]
    return (scores if generalize else scores[:, 0]) / len(splits)
