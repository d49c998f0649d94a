"""Far more columns than rows, against scikit-learn."""

from functools import partial

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.harness import compare_speed, generate_classes, measure_peak_memory, print_comparison_header
from discrim import LinearDiscriminant


def run():
    print_comparison_header()
    model = LinearDiscriminant(shrinkage="auto")
    for column_count, peer, target in [
        (4000, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), 500),
        (100_000, LinearDiscriminantAnalysis(solver="svd"), 3),
    ]:
        X, y = generate_classes(200, column_count, 4)
        name = f"Shrunk fit, 200 x {column_count:,}, against `{peer.solver}`"
        compare_speed(name, partial(model.fit, X, y), partial(peer.fit, X, y), target)
    relative_memory = measure_peak_memory(lambda: model.fit(X, y)) / X.nbytes
    print(f"\nExtra memory of the last: {relative_memory:.2f} times the input.")
