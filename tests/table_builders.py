"""The classical tables of arrays, and seeded data for them."""

import json

import numpy as np
import pandas as pd

from discrim import ClassMoments
from discrim.analysis.classical_tables import build_classical_tables
from discrim.core.data.labeled_data import as_labeled_data
from discrim.core.rules.decision import Decision


def build_tables(X, y, weights=None, *, priors=None, costs=None, categorical=(), by_class=True):
    """Return the frames that exist, the reasons for the others, and the JSON."""
    data = as_labeled_data(pd.DataFrame(X).rename(columns=str), y, weights)
    moments = ClassMoments.from_labeled_data(data, by_class)
    decision = Decision.from_settings(priors, costs, moments.classes, moments.weight_statistics.total_weights)
    row_numbers = np.arange(len(y)) + 1
    tables, summary = build_classical_tables(data, moments, decision, row_numbers, np.array(categorical, int))
    assert len(tables) == 20
    frames = {key: table.frame for key, table in tables.items() if table.frame is not None}
    reasons = {key: table.note for key, table in tables.items() if table.frame is None}
    return frames, reasons, json.loads(json.dumps(summary, allow_nan=False))


def make_gaussian_data(sizes=(30, 40, 50), p=4, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(y), p)) + rng.normal(size=(len(sizes), p))[y]
    return X @ rng.normal(size=(p, p)), y
