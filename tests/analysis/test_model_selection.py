"""The correction of the selected model's error rate for selection bias."""

import math

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from discrim import LinearDiscriminant, cross_validate
from discrim.analysis.model_selection import select_model

ROW_COUNT = 400


def cross_validate_column(X, y, column):
    model = make_pipeline(make_column_transformer(("passthrough", [column])), LinearDiscriminant())
    return cross_validate(model, X, y, cv=5)


def make_label_copies(error_counts):
    """Return balanced labels and one copy per entry of `error_counts`, with that many random labels flipped."""
    rng, y = np.random.default_rng(0), np.arange(ROW_COUNT) % 2
    return np.column_stack([y ^ (rng.permutation(ROW_COUNT) < count) for count in error_counts]).astype(float), y


def simulate_selection_bias(error_rates):
    """Return the mean of true minus observed error rate of the selected rule, for two rules with independent errors.

    As docs/methods.md specifies, the second rule is selected only if it is better by 2.3 standard errors.
    """
    observed = np.random.default_rng(1).binomial(ROW_COUNT, error_rates, (200_000, 2)) / ROW_COUNT
    disagreement_rate = error_rates @ (1 - error_rates[::-1])
    selected = (observed[:, 0] - observed[:, 1] > 2.3 * math.sqrt(disagreement_rate / ROW_COUNT)).astype(int)
    return (error_rates[selected] - observed[np.arange(len(observed)), selected]).mean()


@pytest.mark.parametrize(("error_counts", "expected_index"), [((120, 98), 0), ((120, 86), 1)])
def test_selected_error_rate_includes_the_simulated_selection_bias(error_counts, expected_index):
    """The rules differ by about the selection threshold, where the bias is largest."""
    X, y = make_label_copies(error_counts)
    assessments = [cross_validate_column(X, y, column) for column in range(2)]
    error_rates = np.array(error_counts) / ROW_COUNT
    assert [assessment.error_rate for assessment in assessments] == pytest.approx(error_rates)
    selection = select_model(assessments, False)
    assert selection.chosen == expected_index
    assert selection.error - error_rates[expected_index] == pytest.approx(
        simulate_selection_bias(error_rates), rel=0.15
    )


def test_error_rate_is_not_corrected_if_one_rule_is_always_selected():
    X, y = make_label_copies((160, 20))
    selection = select_model([cross_validate_column(X, y, column) for column in range(2)], False)
    assert (selection.chosen, selection.error) == (1, pytest.approx(20 / ROW_COUNT))


@pytest.mark.parametrize(("is_optional", "beats_chance"), [(False, True), (True, False)])
def test_an_optional_rule_needs_more_evidence_against_chance(is_optional, beats_chance):
    error_count = round(ROW_COUNT / 2 - 3 * math.sqrt(ROW_COUNT) / 2)  # Three standard errors better than chance.
    X, y = make_label_copies((ROW_COUNT // 2, error_count))
    assessments = [cross_validate_column(X, y, column) for column in range(2)]
    assert select_model(assessments, False, is_optional=[False, is_optional]).beats_chance.any() == beats_chance
