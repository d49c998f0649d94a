"""Warning texts contain no figures, so that Python's default filter suppresses repetitions."""

import warnings

import numpy as np
import pytest

from discrim import LinearDiscriminant, StepwiseSelector


@pytest.mark.parametrize(
    ("estimator", "expected_count"), [(LinearDiscriminant(shrinkage=0), 2), (StepwiseSelector(f_enter=100), 1)]
)
def test_repeated_fits_show_each_warning_once(estimator, expected_count):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True, action="default") as caught:
        for row_count in range(12, 40):
            estimator.fit(rng.normal(size=(row_count, 6)), np.arange(row_count) % 2)
    assert len(caught) == expected_count
    assert not any(character.isdigit() for warning in caught for character in str(warning.message))
