"""The time of `analyze` and of a default kernel fit, beside release 0.1.0, which is taken from the git history."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import format_duration, print_comparison_header, print_row

RELEASE_COMMIT, TARGET_RATIO = "2e828f2", 3
REPOSITORY = Path(__file__).parents[1]
REFERENCE_DIRECTORY = REPOSITORY.parent / "shared" / "reference"
FILES = {
    "satellite, 6,435 x 36": ("data/satellite.csv.gz", "class"),
    "default, 10,000 x 3": ("data/default.csv", "class"),
    "prostate, 102 x 6,033": ("peers/prostate.csv.gz", "class"),
    "howells, 2,524 x 82, 30 classes": ("studies/howells.csv.gz", "Population"),
}
SHAPES = [(300, 10, 2), (5000, 30, 4), (150, 4000, 2), (2000, 60, 20)]
KERNEL_SHAPES = [(770, 5, 2), (20_000, 20, 3)]
# Run in a fresh process, with either release on its path. The first call loads every module.
TIMING_PROGRAM = """
import json, sys, warnings
import pandas as pd
import discrim
from benchmarks.harness import generate_classes, measure_time

warnings.simplefilter("ignore")
def build_table(n, p, k):
    X, y = generate_classes(n, p, k)
    return pd.DataFrame(X).add_prefix("x").assign(label=y)

discrim.analyze(build_table(100, 3, 2), "label")
job, source, label, options = json.loads(sys.argv[1])
if job == "kernel":
    X, y = generate_classes(*source)
    print(measure_time(lambda: discrim.KernelDiscriminant().fit(X, y)))
else:
    data = source if isinstance(source, str) else build_table(*source)
    print(measure_time(lambda: discrim.analyze(data, label, **options), budget_seconds=3))
"""


def measure_job(source_directory, job, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [source_directory, REPOSITORY]))}
    command = [sys.executable, "-c", TIMING_PROGRAM, json.dumps([*job, options])]
    return float(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)


def run():
    paths = {name: (REFERENCE_DIRECTORY / path, label) for name, (path, label) in FILES.items()}
    jobs = {name: ("analyze", str(path), label) for name, (path, label) in paths.items() if path.exists()}
    jobs |= {f"Gaussian, {n:,} x {p:,}, {k} classes": ("analyze", (n, p, k), "label") for n, p, k in SHAPES}
    jobs |= {f"Kernel fit, {n:,} x {p:,}": ("kernel", (n, p, k), None) for n, p, k in KERNEL_SHAPES}
    print_comparison_header("Without dependence checks and transforms")
    with tempfile.TemporaryDirectory() as directory:
        archive = Path(directory, "release.tar")
        subprocess.run(["git", "archive", "-o", archive, RELEASE_COMMIT, "src"], cwd=REPOSITORY, check=True)
        subprocess.run(["tar", "-xf", archive], cwd=directory, check=True)
        for name, job in jobs.items():
            seconds, release_seconds = (measure_job(Path(root, "src"), job) for root in (REPOSITORY, directory))
            ratio = release_seconds / seconds
            plain = ""
            if job[0] == "analyze" and ratio < TARGET_RATIO:  # The release has neither step.
                plain_seconds = measure_job(REPOSITORY / "src", job, dependence="none", transform="none")
                plain = f"{release_seconds / plain_seconds:.1f}x"
            status = f"{TARGET_RATIO}x" + ", missed" * (ratio < TARGET_RATIO)
            print_row(name, format_duration(seconds), format_duration(release_seconds), f"{ratio:.1f}x", status, plain)
