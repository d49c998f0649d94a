"""Scores on a module of hard cases with exact answers, against scikit-learn's default rules.

Usage: python -m benchmarks.hard_cases
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from benchmarks.harness import print_header, print_row
from discrim import LinearDiscriminant, QuadraticDiscriminant
from tests.hard_cases import CASES, check, exact_log_posterior

LIBRARIES = {
    "discrim": {"lda": LinearDiscriminant, "qda": QuadraticDiscriminant},
    "scikit-learn": {"lda": LinearDiscriminantAnalysis, "qda": QuadraticDiscriminantAnalysis},
}
OUTCOMES = ["right", "refused", "wrong with a warning", "silently wrong"]


def use_biased_reference(case):
    """Return the case with the exact log posterior under scikit-learn's divisors (n instead of n - k)."""
    if case.expected_log_proba is None:
        return case
    X, X_new = (np.delete(rows, case.redundant, axis=1) for rows in (case.X, case.X_new))
    expected = exact_log_posterior(X, case.y, X_new, case.model, case.priors, case.sample_weight, unbiased=False)
    return replace(case, expected_log_proba=expected)


def main():
    cases = [build_case() for build_case in CASES.values()]
    print_header("Library", "Rule", *OUTCOMES)
    for library, rules in LIBRARIES.items():
        for name, rule in rules.items():
            rule_cases = (case for case in cases if case.model == name)
            if library == "scikit-learn":
                rule_cases = (use_biased_reference(case) for case in rule_cases)
            create_model = lambda _, priors, rule=rule: rule(priors=priors)  # noqa: E731
            counts = Counter(check(case, create_model).status for case in rule_cases)
            print_row(library, name.upper(), *(counts[outcome] for outcome in OUTCOMES))


if __name__ == "__main__":
    main()
