"""`analyze` finds dependence among the rows, and states an error that holds for new ones."""

import json

import numpy as np
import pandas as pd
import pytest
from reference_data import get_data_path
from scipy import stats
from scipy.signal import lfilter

from discrim import InputError, analyze, load
from discrim.analysis.class_difference import run_class_difference_test
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.cli import main
from discrim.core.data.labeled_data import as_labeled_data


def make_table(row_count=100, shift=0.0, seed=0):
    y = np.arange(row_count) % 2
    return build_table(np.random.default_rng(seed).normal(size=(row_count, 5)) + shift * y[:, None], y)


def build_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def make_subject_table(subject_count=24, seed=0):
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(subject_count), 5)
    X = rng.normal(size=(subject_count, 6))[subjects] + 0.2 * rng.normal(size=(len(subjects), 6))
    return build_table(X, subjects % 2).assign(patient=subjects).sample(frac=1, random_state=0)


def make_serial_table():
    X = lfilter([0.3], [1, -0.95], np.random.default_rng(0).normal(size=(300, 6)), axis=0)
    return build_table(X, np.arange(300) // 15 % 2)


def get_codes(analysis):
    return {finding.code for finding in analysis.findings}


def assert_states_chance(analysis):
    low, high = analysis.verdict.cv_interval
    assert low < 0.5 < high
    assert analysis.verdict.recommended == "none"
    assert analysis.permutation_test.p_value > 0.05


def test_subjects_are_detected_and_reported():
    analysis = analyze(make_subject_table(), "y")
    assert_states_chance(analysis)
    summary = analysis.to_dict()
    assert summary["validation"] == {"scheme": "grouped", "groups": "patient"}
    assert "patient" not in summary["data"]["features"]
    assert not summary["tests_valid"]
    assert "groups_detected" in get_codes(analysis)
    assert "keep the rows of each &#39;patient&#39; together" in analysis.to_html()


def test_detection_can_be_turned_off():
    analysis = analyze(make_subject_table(), "y", ignore=["patient"], dependence="none")
    assert analysis.validation.scheme == "random"
    assert analysis.verdict.cv_error < 0.2
    with pytest.raises(InputError, match=r"dependence.*'serial'"):
        analyze(make_table(), "y", dependence="serial")


def test_copies_stay_in_one_fold_and_count_once():
    table = make_table(60)
    analysis = analyze(pd.concat([table] * 3), "y")
    assert_states_chance(analysis)
    assert analysis.validation.scheme == "random"
    assert "duplicate_rows" in get_codes(analysis)
    held_out = analysis.candidates.fitted["linear"].held_out
    expected = stats.binomtest(round(held_out.errors / 3), 60).proportion_ci(method="wilson")
    assert held_out.interval == pytest.approx(expected)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_serial_dependence_is_found_in_file_or_date_order(is_shuffled):
    table = make_serial_table()
    if is_shuffled:
        table = table.assign(day=pd.date_range("2020-01-01", periods=300)).sample(frac=1, random_state=0)
    analysis = analyze(table, "y")
    assert_states_chance(analysis)
    assert analysis.validation.scheme == "blocked"
    assert "serial_dependence" in get_codes(analysis)
    assert "random folds" in analysis.verdict.text


def test_vowel_error_holds_for_new_speakers():
    analysis = analyze(get_data_path("vowel"), "class", test=get_data_path("vowel_test"))
    assert analysis.verdict.cv_error == pytest.approx(analysis.test.error_rate, abs=0.1)


def test_sorting_by_a_measurement_keeps_random_folds():
    analysis = analyze(make_table(shift=1).sort_values("x0"), "y")
    assert (analysis.validation.scheme, analysis.validity, analysis.candidates.notes) == ("random", None, ())


def test_whole_number_weights_need_a_type(tmp_path, capsys):
    table = make_table().assign(w=np.random.default_rng(0).integers(500, 5000, 100))
    table.to_csv(path := tmp_path / "survey.csv", index=False)
    arguments = [str(path), "--label", "y", "--weights", "w"]
    assert main(["analyze", *arguments]) == 2
    assert "--weight-type" in capsys.readouterr().err
    assert main(["analyze", *arguments, "--weight-type", "sampling", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    effective_size = table["w"].sum() ** 2 / (table["w"] ** 2).sum()
    assert sum(summary["data"]["counts"]) == pytest.approx(effective_size)
    assert np.ptp(summary["verdict"]["cv_interval"]) > 0.18
    assert summary["stability"] is not None
    assert main(["fit", *arguments, "--weight-type", "sampling", "--save", str(tmp_path / "model")]) == 0
    assert load(tmp_path / "model").moments_.counts.sum() == pytest.approx(effective_size)


def test_training_rows_are_left_out_of_the_test_error():
    table, new_rows = make_table(shift=0.5), make_table(40, shift=0.5, seed=1)
    analysis = analyze(table, "y", test=pd.concat([table[:30], new_rows]))
    assert "test_overlap" in get_codes(analysis)
    assert analysis.test.error_rate == pytest.approx(1 - analysis.model.score(new_rows, new_rows["y"]))
    assert analyze(table, "y", test=table).to_dict()["test"] is None


def test_verdict_tells_a_weak_difference_from_none():
    assert "No difference between the classes" in analyze(make_table(200), "y").verdict.text
    y = 1 * (np.arange(300) % 4 == 0)
    analysis = analyze(build_table(np.random.default_rng(0).normal(size=(300, 4)) + 0.35 * y[:, None], y), "y")
    assert analysis.verdict.recommended == "none"
    assert "single cases classify poorly" in analysis.verdict.text


def test_verdict_says_when_groups_are_too_few():
    verdict = analyze(make_subject_table(subject_count=8), "y", groups="patient").verdict
    assert (verdict.recommended, verdict.cure) == ("none", "rows")
    assert "too few groups" in verdict.text


def test_error_free_rule_is_not_told_to_get_better_measurements():
    verdict = analyze(make_table(shift=5), "y").verdict
    assert (verdict.cv_error, verdict.cure) == (0, "rows")


@pytest.mark.parametrize("is_grouped", [False, True])
def test_permutation_p_values_are_uniform_on_noise(is_grouped):
    p_values = []
    for seed in range(60):
        table = make_subject_table(seed=seed) if is_grouped else make_table(60, seed=seed)
        units = table.pop("patient").to_numpy() if is_grouped else None
        scheme = ValidationScheme("grouped" if is_grouped else "random", units=units)
        data = as_labeled_data(table.drop(columns="y"), table["y"])
        p_values.append(run_class_difference_test(data, scheme).p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_permutation_test_sees_a_difference_in_variance_alone():
    table = make_table()
    data = as_labeled_data(table.drop(columns="y").mul(1 + table["y"], axis=0), table["y"])
    assert run_class_difference_test(data, ValidationScheme("random")).p_value < 0.01
