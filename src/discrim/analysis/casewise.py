"""One line for each row of the analyzed table: its prediction, posteriors, distances and canonical scores."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from discrim.analysis.candidates import Candidates
from discrim.analysis.comparison.runner import Comparison
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.datasets.case_records import CaseRecords
from discrim.datasets.dataset import Dataset
from discrim.io.atomic import replace_atomically
from discrim.io.csv_writer import format_csv_rows, write_header
from discrim.preprocessing.preprocessor import Preprocessor

MAX_BLOCK_CELLS = 10**6
HELD_OUT_NOTE, UNLABELED_NOTE = "held out", "unlabeled"


def build_casewise_table(dataset: Dataset, comparison: Comparison, candidates: Candidates, name: str) -> pd.DataFrame:
    """Predict labeled rows out of fold, and unlabeled rows by the model `name`. Dropped rows have only a note.

    Distances and canonical scores come from the fit to all the rows, so that they share one scale.
    """
    cases, candidate = cast("CaseRecords", dataset.cases), candidates.fitted[name]
    model, classes = candidate.model, dataset.data.classes
    axis_model = model if hasattr(model, "transform") else candidates.fitted["linear"].model

    def build_frame(rows: FeatureMatrix, predicted: Array, proba: FloatArray, numbers: IndexArray) -> pd.DataFrame:
        distances, scores = model.mahalanobis(rows), np.asarray(axis_model.transform(rows))
        names = [f"{prefix}_{label}" for prefix in ("p", "distance_sq") for label in classes.tolist()]
        names += [f"LD{axis + 1}" for axis in range(scores.shape[1])]
        frame = pd.DataFrame(np.hstack([proba, distances, scores]), numbers, names)
        frame.insert(0, "predicted", pd.array(predicted, dtype=object))
        return frame

    held_out = comparison.assess_all_rows(name)
    labeled = build_frame(candidate.training.data.rows, held_out.predictions, held_out.proba, dataset.row_numbers)
    labeled.insert(0, "actual", pd.array(classes[dataset.data.codes], dtype=object))
    notes = dict.fromkeys(dataset.row_numbers.tolist(), HELD_OUT_NOTE) | cases.dropped_reasons

    preprocessor: Preprocessor = model.encoding_
    inputs = cases.unlabeled_rows[:, preprocessor.without_transforms.output_indices]
    matrix, row_errors = preprocessor.apply_transforms(inputs)
    causes: dict[int, Any] = dict.fromkeys(np.flatnonzero(np.isnan(matrix).all(axis=1)).tolist(), "no measurement")
    causes |= row_errors
    for row, number in enumerate(cases.unlabeled_row_numbers.tolist()):
        notes[number] = f"{UNLABELED_NOTE}, with {causes[row]}" if row in causes else UNLABELED_NOTE
    frames = [labeled]
    if len(usable := np.delete(np.arange(len(matrix)), list(causes))):
        rows, numbers = preprocessor.wrap_matrix(matrix[usable]), cases.unlabeled_row_numbers[usable]
        frames.append(build_frame(rows, model.predict(rows), model.predict_proba(rows), numbers))

    table = pd.concat(frames).reindex(pd.Index(cases.row_numbers, name="row"))
    if (ids := cases.get_ids(cases.row_numbers)) is not None:
        is_taken = cases.id_column in (*table.columns, "row", "note")
        table.insert(0, f"input_{cases.id_column}" if is_taken else cases.id_column, ids)
    return table.assign(note=pd.Series(notes))


def write_casewise_table(table: pd.DataFrame, path: Path) -> None:
    """Write a result of `build_casewise_table` as CSV."""
    table = table.reset_index()
    columns = [values if values.dtype.kind in "if" else values.astype("str") for _, values in table.items()]
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_header(file, table.columns.tolist())
        for start in range(0, len(table), block_rows := MAX_BLOCK_CELLS // len(columns) + 1):
            file.write(format_csv_rows([values.iloc[start : start + block_rows].to_numpy() for values in columns]))
