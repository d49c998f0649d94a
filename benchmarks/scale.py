"""Wide and tall tables, files of 1 GB and 10 GB, and 100,000,000 rows on a local cluster."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.csv
from distributed import Client, LocalCluster

from benchmarks.commands import DISCRIM_COMMAND
from benchmarks.harness import format_duration, generate_classes, measure_time, print_header, print_row
from discrim import LinearDiscriminant
from discrim.datasets.loading import load_dataset

TARGET_SPEEDUP = 2.5
MAX_FLOOR_RATIO = 1.25  # A time within this factor of the floor meets the target.
TABLE_SHAPES = [(100, 6000, 3), (200, 20_000, 3), (10_000, 3, 3), (10_000, 5, 2000), (500_000, 20, 3)]

PEER_SCRIPT = """
import sys, pandas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
table = pandas.read_csv(sys.argv[1])
labels = table.pop("kind")
LinearDiscriminantAnalysis(solver="lsqr").fit(table, labels)
"""
# The floor: the imports and the parsing that a fit needs, with no fit.
READ_ONLY_SCRIPT = """
import os, sys, pandas, sklearn.base, pyarrow.csv
pyarrow.csv.read_csv(sys.argv[1])
os._exit(0)
"""
# A process inherits its parent's peak memory, so the command runs under a small intermediate process.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure_process(*command):
    """Return the seconds and the peak memory in MB of `command`."""
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", MEASUREMENT_SCRIPT, *command]).split()))


def write_repeated_rows(path, csv_bytes, file_size):
    header, body = csv_bytes.split(b"\n", 1)
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body] * round(file_size / len(body))])


def measure_interleaved(*commands):
    """Return the fastest of three runs per command, interleaved so that background load affects all equally."""
    runs = [[measure_process(*command) for command in commands] for _ in range(3)]
    return [min(measurements) for measurements in zip(*runs, strict=True)]


def benchmark_loading():
    """Time the reading part of `analyze`, with all its checks, beside the bare parsers."""
    print_header("Table", "From CSV", "From a frame", "Arrow's `read_csv`", "pandas' `read_csv`")
    rng, load = np.random.default_rng(0), partial(load_dataset, label="kind", missing="fill", detect_dependence=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        for row_count, column_count, class_count in TABLE_SHAPES:
            table = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(6)).add_prefix("x")
            table = table.assign(kind=rng.integers(class_count, size=row_count))
            pyarrow.csv.write_csv(pyarrow.table(table), path)
            calls = (load, path), (load, table), (pyarrow.csv.read_csv, path), (pd.read_csv, path)
            name = f"{row_count:,} x {column_count:,}, {class_count:,} classes"
            print_row(name, *(format_duration(measure_time(partial(*call))) for call in calls))
    print()


def benchmark_files():
    X, y = generate_classes(25_000, 20, 5)
    table = pd.DataFrame(X).add_prefix("x")
    text_labels = np.array(["ash", "birch", "fir", "larch", "oak"])[y]
    tables = {
        "Six decimals, text labels": table.assign(kind=text_labels).round(6),
        "Six decimals, whole labels": table.assign(kind=y).round(6),
        "Full precision, whole labels": table.assign(kind=y),
    }
    print_header("1 GB", "`discrim fit`", "`read_csv` and `lsqr`", "Ratio", "Target", "Floor", "Of the floor")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        baseline_commands = [[sys.executable, "-c", script, path] for script in (PEER_SCRIPT, READ_ONLY_SCRIPT)]
        fit_command = [*DISCRIM_COMMAND, "fit", path, "--label=kind", "--save", Path(directory, "model")]
        for name, rows in tables.items():
            write_repeated_rows(path, csv_bytes := rows.to_csv(index=False).encode(), 1e9)
            usage, peer_usage, read_usage = measure_interleaved(fit_command, *baseline_commands)
            ratio, floor_ratio = peer_usage[0] / usage[0], usage[0] / read_usage[0]
            status = f"{TARGET_SPEEDUP}x" + ", missed" * (ratio < TARGET_SPEEDUP and floor_ratio > MAX_FLOOR_RATIO)
            floor_cells = format_duration(read_usage[0]), f"{floor_ratio:.2f}x"
            print_row(name, format_usage(*usage), format_usage(*peer_usage), f"{ratio:.1f}x", status, *floor_cells)
        write_repeated_rows(path, csv_bytes, 1e10)
        print(f"\nThe last at 10 GB: {format_usage(*measure_process(*fit_command))}.\n")


def format_usage(seconds, megabytes):
    return f"{format_duration(seconds)}, {megabytes:,.0f} MB"


def benchmark_cluster():
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(dashboard_address=None, **loopback) as cluster, Client(cluster):
        rng = da.random.default_rng(0)
        X = rng.random((100_000_000, 50), chunks=(250_000, 50))
        y = rng.integers(10, size=len(X), chunks=250_000)
        fit_time = measure_time(lambda: LinearDiscriminant().fit(X, y))
        product_time = measure_time((X.T @ X).compute)
    print(
        f"100,000,000 x 50 on a local cluster: a fit takes {format_duration(fit_time)}, and Dask's `X.T @ X` "
        f"{format_duration(product_time)}. The ratio is {fit_time / product_time:.2f}, for a target of at most 1.5."
    )


def run():
    benchmark_loading()
    benchmark_files()
    benchmark_cluster()
