"""Tests of equal class means, from Wilks' lambda or the eigenvalues of inverse(W) B."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from discrim.core.runtime.arrays import FloatArray


@dataclass(frozen=True, slots=True)
class FTest:
    value: float
    f: float
    df1: float
    df2: float
    p: float


@dataclass(frozen=True, slots=True)
class SequentialTest:
    """The test that the class means are equal on one canonical axis and all later axes."""

    wilks: float
    rao_f: float
    rao_df1: float
    rao_df2: float
    rao_p: float
    bartlett_chi2: float
    bartlett_df: float
    bartlett_p: float


def compute_f_test(value: float, ratio: float, df1: float, df2: float) -> FTest:
    """Test a `ratio` of sums of squares. F and p are NaN unless `df2` is positive."""
    f = ratio * df2 / df1 if df2 > 0 else math.nan
    return FTest(value, f, df1, df2, float(fdtrc(df1, df2, f)))


def compute_rao_test(log_wilks: float, rank: int, between_dof: int, within_dof: float) -> FTest:
    """Test for equal class means, with Rao's F approximation to the distribution of Wilks' lambda."""
    df1, sum_of_squares = rank * between_dof, rank**2 + between_dof**2
    power = math.sqrt((df1**2 - 4) / (sum_of_squares - 5)) if sum_of_squares > 5 else 1.0
    df2 = power * (within_dof - (rank - between_dof + 1) / 2) - df1 / 2 + 1
    return compute_f_test(math.exp(log_wilks), math.expm1(min(-log_wilks / power, 700)), df1, df2)


def compute_sequential_tests(
    eigenvalues: FloatArray, rank: int, between_dof: int, within_dof: float
) -> list[SequentialTest]:
    """Return one test per axis, largest eigenvalue first."""
    tests = []
    for axis, tail_sum in enumerate(np.log1p(eigenvalues)[::-1].cumsum()[::-1].tolist()):
        rao = compute_rao_test(-tail_sum, rank - axis, between_dof - axis, within_dof)
        chi2 = (within_dof - (rank - between_dof + 1) / 2) * tail_sum
        p = float(chdtrc(rao.df1, chi2))
        tests.append(SequentialTest(rao.value, rao.f, rao.df1, rao.df2, rao.p, chi2, rao.df1, p))
    return tests


def compute_manova(eigenvalues: FloatArray, rank: int, between_dof: int, within_dof: float) -> dict[str, FTest]:
    """Return the four statistics with their F approximations. Zero `eigenvalues` may be omitted."""
    min_dimension, max_dimension = sorted((rank, between_dof))
    residual_dof, df1 = within_dof - rank, rank * between_dof
    pillai = float((eigenvalues / (1 + eigenvalues)).sum())
    # This equals min_dimension - pillai, a subtraction that would cancel to 0 for well-separated classes.
    unexplained = float((1 / (1 + eigenvalues)).sum()) + (min_dimension - len(eigenvalues))
    trace, largest_root = float(eigenvalues.sum()), float(eigenvalues.max(initial=0))
    return {
        "wilks": compute_rao_test(-float(np.log1p(eigenvalues).sum()), rank, between_dof, within_dof),
        "pillai": compute_f_test(pillai, pillai / unexplained, df1, min_dimension * (residual_dof + min_dimension)),
        "hotelling_lawley": compute_f_test(trace, trace / min_dimension, df1, min_dimension * (residual_dof - 1) + 2),
        "roy": compute_f_test(largest_root, largest_root, max_dimension, within_dof - max_dimension + between_dof),
    }
