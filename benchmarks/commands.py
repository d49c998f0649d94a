"""End-to-end command times, relative to the import time of scikit-learn's discriminant module."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import format_duration, generate_classes, measure_time, print_header, print_row

DISCRIM_COMMAND = [sys.executable, "-m", "discrim"]


def measure_process_time(*command):
    return measure_time(lambda: subprocess.run(command, check=True, capture_output=True), budget_seconds=3)


def run():
    import_seconds = measure_process_time(sys.executable, "-c", "import sklearn.discriminant_analysis")
    print_header("Command", "Time", f"In imports of {format_duration(import_seconds)}", "Target")

    def time_command(name, target, *arguments):
        seconds = measure_process_time(*DISCRIM_COMMAND, *arguments)
        status = "" if target is None else f"{target:.2g}" + ", missed" * (seconds / import_seconds > target)
        print_row(name, format_duration(seconds), f"{seconds / import_seconds:.2f}", status)

    time_command("`--help`", 1 / 3, "--help")
    with tempfile.TemporaryDirectory() as directory:
        data, report, model = (str(Path(directory, name)) for name in ("x.csv", "x.html", "model"))
        for n in (1000, 10_000, 100_000):
            X, y = generate_classes(n, 20, 3)
            pd.DataFrame(X).add_prefix("x").assign(kind=y).to_csv(data, index=False)
            size, target = f"{n:,} x 20", 5 if n == 1000 else None
            time_command(f"`analyze --html`, {size}", target, "analyze", data, "--label=kind", "--html", report)
            if n != 10_000:
                time_command(f"`fit`, {size}", None, "fit", data, "--label=kind", "--save", model)
                time_command(f"`predict`, {size}", None, "predict", model, data)
                time_command(f"`monitor`, {size}", None, "monitor", model, data)
        time_command("`export`", None, "export", model, "--sql", "cases")
