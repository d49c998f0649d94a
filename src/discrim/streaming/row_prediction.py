"""Predictions for encoded rows, with a note for each row that is unusable, incomplete, tied or withheld."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from discrim.core.data.feature_matrix import DenseMatrix, FeatureMatrix
from discrim.core.rules.decision import TIE_TOLERANCE, Decision, find_first_true
from discrim.core.rules.scoring import compute_probabilities
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray
from discrim.core.runtime.row_errors import RowErrors
from discrim.models.access import get_fitted_model
from discrim.models.base import Discriminant
from discrim.models.fitted_model import ModelFit, evaluate_fit, predict_sets
from discrim.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True, slots=True)
class Abstention:
    """A prediction is withheld if the row is below either threshold."""

    min_confidence: float
    min_typicality: float


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    predicted: pd.Categorical  # NaN for a row without a prediction.
    probabilities: FloatArray
    typicality: FloatArray  # For the class that the rule chose.
    notes: pd.Categorical


def predict_rows(
    model: Discriminant, matrix: FloatArray, row_errors: RowErrors, abstention: Abstention | None
) -> Predictions:
    """Predict each row of `matrix` that is not in `row_errors`."""
    n, k, state = len(matrix), len(model.classes_), get_fitted_model(model)
    usable_rows = np.delete(np.arange(n), list(row_errors))
    codes, probabilities, typicality = np.full(n, -1), np.full((n, k), np.nan), np.full(n, np.nan)
    notes = np.full(n, None, dtype=object)
    if len(usable_rows):
        rows = DenseMatrix(matrix[usable_rows] if row_errors else matrix)
        scores = evaluate_fit(state.fit, rows, partial(_score_rows, state.decision))
        probabilities[usable_rows], confidence, is_optimal = scores
        codes[usable_rows] = find_first_true(is_optimal)
        typicality[usable_rows] = evaluate_fit(
            state.fit, rows, lambda fit, view: fit.compute_typicality(view, codes[usable_rows])
        )
        notes[usable_rows[np.count_nonzero(is_optimal, axis=0) > 1]] = "tie"
        if abstention is not None:
            uncertain_rows = usable_rows[confidence < abstention.min_confidence]
            atypical_rows = usable_rows[typicality[usable_rows] < abstention.min_typicality]
            notes[uncertain_rows] = np.where(notes[uncertain_rows] == "tie", "withheld: tie", "withheld: doubtful")
            notes[atypical_rows] = "withheld: atypical"
            codes[uncertain_rows] = codes[atypical_rows] = -1
    _add_column_counts(notes, matrix, state.preprocessor)
    notes[list(row_errors)] = list(map(str, row_errors.values()))
    labels = pd.Index([str(label) for label in model.classes_.tolist()])
    return Predictions(pd.Categorical.from_codes(codes, labels), probabilities, typicality, pd.Categorical(notes))


def predict_row_sets(model: Discriminant, matrix: FloatArray, row_errors: RowErrors, coverage: float) -> pd.Categorical:
    """Return each row's prediction set as text, such as {a, b} or {}, and NaN for a row in `row_errors`."""
    usable_rows, texts = np.delete(np.arange(len(matrix)), list(row_errors)), np.full(len(matrix), None, dtype=object)
    if len(usable_rows):
        sets = evaluate_fit(
            get_fitted_model(model).fit, DenseMatrix(matrix[usable_rows]), partial(predict_sets, coverage=coverage)
        )
        packed = np.ascontiguousarray(np.packbits(sets, axis=1))
        unique = np.unique_all(packed.view(f"V{packed.shape[1]}").ravel())
        members = (", ".join(map(str, model.classes_[mask].tolist())) for mask in sets[unique.indices])
        texts[usable_rows] = np.array([f"{{{text}}}" for text in members], dtype=object)[unique.inverse_indices]
    return pd.Categorical(texts)


def _add_column_counts(notes: Array, matrix: FloatArray, preprocessor: Preprocessor | None) -> None:
    """Append the number of input columns that were used to the note of each incomplete row."""
    if not (is_missing := np.isnan(matrix)).any():
        return
    if preprocessor is not None:  # A categorical column counts once.
        is_missing = is_missing[:, np.unique_all(preprocessor.output_sources).indices]
    missing_counts, column_count = is_missing.sum(axis=1), is_missing.shape[1]
    rows = np.flatnonzero(missing_counts)
    counts, indices = np.unique_inverse(column_count - missing_counts[rows])
    texts = np.array([f"used {count} of {column_count} columns" for count in counts.tolist()], dtype=object)[indices]
    has_note = pd.notna(notes[rows])
    texts[has_note] = notes[rows[has_note]] + "; " + texts[has_note]
    notes[rows] = texts


def _score_rows(decision: Decision, fit: ModelFit, rows: FeatureMatrix) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return (m, k) posteriors, (m,) confidences, and a (k, m) mask of the classes of minimum expected cost.

    Confidence is the largest cost-weighted posterior, so that it measures distance from the boundary in use.
    """
    rule = fit.rule
    # Exponentiated log posteriors would differ from `predict_proba` in the last digit.
    probabilities = weighted = compute_probabilities(rule, rows, decision.log_priors)
    if decision.log_cost_weighted_priors is None:
        return probabilities, probabilities.max(axis=1), decision.find_minimum_cost_classes(probabilities.T)
    if decision.specified_costs is not None:
        # Reweighting fails if the most probable class has zero cost and the other posteriors underflow.
        weighted = compute_probabilities(rule, rows, decision.log_cost_weighted_priors)
    confidence = weighted.max(axis=1)
    return probabilities, confidence, confidence * np.exp(-TIE_TOLERANCE) <= weighted.T
