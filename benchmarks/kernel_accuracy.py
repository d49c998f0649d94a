"""Held-out accuracy and confidence of the default kernel model, against a default SVC.

Usage: python -m benchmarks.kernel_accuracy FILE... (CSV files with a `class` column)
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness import print_header, print_row
from discrim import KernelDiscriminant


def score_splits(X, y):
    for train, test in StratifiedShuffleSplit(20, test_size=0.3, random_state=0).split(X, y):
        model = KernelDiscriminant().fit(X[train], y[train])
        peer = make_pipeline(StandardScaler(), SVC()).fit(X[train], y[train])
        confidence = model.predict_proba(X[test]).max(axis=1).mean()
        yield model.score(X[test], y[test]), peer.score(X[test], y[test]), confidence


def main(paths):
    print_header("Data", "Accuracy", "SVC", "Confidence")
    results = []
    for path in paths:
        table = pd.read_csv(path)
        y = table.pop("class").to_numpy()
        results.append(np.mean(list(score_splits(table.to_numpy(float), y)), axis=0))
        print_row(Path(path).name.split(".")[0], *(f"{value:.1%}" for value in results[-1]))
    print_row("Mean", *(f"{value:.1%}" for value in np.mean(results, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1:])
