import numpy as np
import pandas as pd
import pytest

from discrim.analysis.analyze import analyze
from discrim.cli.demo_data import load_demo_table


@pytest.fixture(scope="session")
def iris_analysis():
    return analyze(load_demo_table("iris"), "class")


@pytest.fixture(scope="session")
def special_names_analysis():
    """An analysis in which every name needs escaping or truncation, with costs, screening and test rows."""
    classes = ["<script>document.title='run'</script>", "$x_1$", "_a $ b", "漢字", "W" * 300]
    columns = ["<img src=x.png>", r"$\frac{$", "_low", "長さ" * 60, "</svg></style>\0\n"]
    rng, codes = np.random.default_rng(0), np.arange(150) % 5
    table = pd.DataFrame(rng.normal(size=(150, 5)) + 3 * np.eye(5)[codes], columns=columns)
    label = "</title><script>1</script>" + "y" * 200
    table[label] = np.array(classes)[codes]
    return analyze(table, label, costs={"漢字": 3}, positive=classes[0], test=table[:50])
