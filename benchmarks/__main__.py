"""Run the named suites, or all of them, and print one Markdown table per suite."""

import argparse
import importlib
import platform
import warnings

import numpy as np
import sklearn
from threadpoolctl import threadpool_info

SUITES = [
    "classical",
    "wide",
    "validation",
    "kernel",
    "missing_values",
    "robust",
    "mixture",
    "sparse",
    "decoding",
    "input_formats",
    "analysis",
    "commands",
    "scale",
    "gpu",
    "peers",
    "calibration",
    "verdict",
    "drift",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, metavar="SUITE", help=str(SUITES))
    suites = parser.parse_args().suites or SUITES
    warnings.simplefilter("ignore")
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    print(
        f"Python {platform.python_version()}, NumPy {np.__version__}, scikit-learn "
        f"{sklearn.__version__}, {blas['internal_api']} ({blas.get('architecture')}) on "
        f"{blas['num_threads']} threads"
    )
    for name in suites:
        print(f"\n## {name}\n")
        importlib.import_module(f"benchmarks.{name}").run()


if __name__ == "__main__":
    main()
