"""The fixed splits of ../shared/reference/peers, on which R's errors were measured."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

PEERS_DIRECTORY = Path(__file__).parents[2] / "shared" / "reference" / "peers"


def generate_splits(name):
    """Yield the training rows and labels, then the test rows and labels, of each split."""
    table = pd.read_csv(next(PEERS_DIRECTORY.glob(f"{name}.csv*")))
    X, y = table.drop(columns="class").to_numpy(float), table["class"].to_numpy()
    for test_rows in json.loads((PEERS_DIRECTORY / "splits.json").read_text())[name]:
        yield np.delete(X, test_rows, axis=0), np.delete(y, test_rows), X[test_rows], y[test_rows]
