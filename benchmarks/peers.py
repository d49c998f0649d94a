"""Specialist peers. Install them with `uv sync --group peers`."""

from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.harness import compare_speed, generate_classes, print_comparison_header
from discrim import ClassMoments, LinearDiscriminant
from discrim.analysis.classical_tables import build_classical_tables
from discrim.core.data.labeled_data import as_labeled_data
from discrim.core.rules.decision import Decision


def compare_tables(n, p):
    from discrimintools import CANDISC  # noqa: PLC0415

    X, y = generate_classes(n, p, 3)
    X, y = pd.DataFrame(X).add_prefix("x"), pd.Series(np.array(["a", "b", "c"])[y], name="kind")

    def build_tables():
        data = as_labeled_data(X, y)
        moments = ClassMoments.from_labeled_data(data, by_class=True)
        decision = Decision.from_settings(None, None, moments.classes, moments.counts)
        build_classical_tables(data, moments, decision, np.arange(n) + 1, np.empty(0, dtype=int))

    name = f"The tables, {n:,} x {p}, against discrimintools' `CANDISC`"
    compare_speed(name, build_tables, lambda: CANDISC(warn_message=False).fit(X, y), 2)


def compare_int16_streams(n, p, k):
    from scalib.modeling import Lda, LdaAcc  # noqa: PLC0415

    X, y = generate_classes(n, p, k)
    chunks = np.array_split((X * 200).astype(np.int16), 10), np.array_split(y.astype(np.uint16), 10)

    def fit_stream():
        model = LinearDiscriminant()
        for rows, labels in zip(*chunks, strict=True):
            model.partial_fit(rows, labels)
        return model.scalings_

    def fit_peer_stream():
        accumulator = LdaAcc(nc=k, pois=[list(range(p))])
        for rows, labels in zip(*chunks, strict=True):
            accumulator.fit_u(rows, labels[:, None])
        return Lda(accumulator, p=3)

    compare_speed(f"Ten int16 chunks, {n:,} x {p}, {k} classes, against SCALib", fit_stream, fit_peer_stream, 2)


def run():
    if not (find_spec("discrimintools") and find_spec("scalib")):
        print(__doc__)
        return
    print_comparison_header()
    compare_tables(1000, 20)
    compare_tables(20_000, 20)
    compare_int16_streams(1_000_000, 50, 16)
    compare_int16_streams(200_000, 400, 256)
