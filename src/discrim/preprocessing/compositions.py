"""The features of a rule that are the centered log ratios of one composition."""

from collections.abc import Sequence

import numpy as np

from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.findings import Finding
from discrim.preprocessing.preprocessor import Preprocessor


def find_composition_outputs(preprocessor: Preprocessor) -> list[IndexArray]:
    """Return the output indices of each composition whose parts are all selected. Those outputs sum to 0."""
    source_names = preprocessor.input_names[preprocessor.output_sources]
    compositions = [step.columns for step in preprocessor.transforms if step.is_composition]
    outputs = [np.flatnonzero(np.isin(source_names, columns)) for columns in compositions]
    return [indices for indices, columns in zip(outputs, compositions, strict=True) if len(indices) == len(columns)]


def remove_closure_finding(findings: Sequence[Finding], preprocessor: Preprocessor, rule: Rule) -> list[Finding]:
    """Omit "redundant_columns" if `rule` drops only one part of each composition, as a sum of 0 requires."""
    if not isinstance(rule, LinearRule | QuadraticRule) or not (compositions := find_composition_outputs(preprocessor)):
        return list(findings)
    whitener = rule.whitener if isinstance(rule, LinearRule) else rule.whiteners[0]
    dropped = np.setdiff1d(np.arange(len(rule.center)), whitener.columns)
    is_expected = len(dropped) == len(compositions) and all(np.isin(parts, dropped).any() for parts in compositions)
    return [finding for finding in findings if not (is_expected and finding.code == "redundant_columns")]
