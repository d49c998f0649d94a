"""Commands lose no row and no file, and report a resource failure in one line."""

import io
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from discrim.cli import main

FIT = ["fit", "train.csv", "--label", "y"]
ANALYZE = ["analyze", "train.csv", "--label", "y"]
PREDICT = ["predict", "model", "train.csv"]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals and resource limits.")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(40, 2)) + 6 * (np.arange(40)[:, None] % 2)
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(y=np.resize(["low", "high"], 40))
    frame.to_csv("train.csv", index=False)
    assert main([*FIT, "--save", "model"]) == 0
    capfd.readouterr()
    return frame


def assert_one_line_error(capfd, arguments, *phrases):
    assert main(arguments) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert all(phrase in line for phrase in phrases), line


def predict_text(capfd, text):
    Path("new.csv").write_text(text)
    assert main(["predict", "model", "new.csv"]) == 0
    return pd.read_csv(io.StringIO(capfd.readouterr().out), keep_default_na=False)["predicted"].tolist()


@pytest.mark.parametrize("row", ["NA,NA", "nan,", ",NaN", "?,?"])
def test_row_of_missing_markers_keeps_its_index(capfd, row):
    assert predict_text(capfd, f"a,b\n{row}\n0,0\n{row}\n,\n6,6\n{row}\n") == ["", "low", "", "high", ""]


@pytest.mark.parametrize("units", ["cm,kg", "cm,", "%,-", "cm,1", "10^9/L,m²"])
def test_units_row_gives_no_prediction_row(capfd, units):
    assert predict_text(capfd, f"a,b\n{units}\n0,0\n6,6\n") == ["low", "high"]


@pytest.mark.parametrize(("rows", "expected"), [("", []), ("NA,NA\n", [""]), ("0,\n", ["low"])])
def test_units_row_is_found_without_complete_rows(capfd, rows, expected):
    assert predict_text(capfd, f"a,b\ncm,kg\n{rows}") == expected


@pytest.mark.parametrize("first_row", ["NA,NA,M", "1,1,cm", "10 kg,1,F", "m,3,F"])
def test_first_data_row_is_not_taken_for_units(capfd, first_row):
    assert len(predict_text(capfd, f"a,b,tag\n{first_row}\n0,0,x\n")) == 2


@pytest.mark.parametrize(
    "arguments", [[*FIT, "--save"], [*ANALYZE, "--save"], [*ANALYZE, "--html"], [*PREDICT, "--output"]]
)
def test_output_replaces_only_its_own_kind(capfd, table, arguments):
    with zipfile.ZipFile(archive_bytes := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", table.to_csv())
    for content in [table.to_csv().encode(), archive_bytes.getvalue(), b"<!DOCTYPE html><title>Notes</title>"]:
        Path("target").write_bytes(content)
        assert_one_line_error(capfd, [*arguments, "target"], "'target'", "is not a")
        assert Path("target").read_bytes() == content
    Path("target").write_bytes(b"")
    assert [main([*arguments, "target"]) for _ in range(2)] == [0, 0]


def test_demo_does_not_replace_another_file(capfd):
    Path("discrim-ring.html").write_text("notes")
    assert_one_line_error(capfd, ["demo", "ring"], "discrim-ring.html")


def test_unwritable_output_is_reported_before_the_input_is_read(capfd):
    Path("link").symlink_to("absent/model")
    assert_one_line_error(capfd, ["fit", "absent.csv", "--label", "y", "--save", "link"], "Cannot write 'link'")


@posix_only
def test_failed_write_names_the_file_and_keeps_the_old_one(capfd):
    resource = pytest.importorskip("resource")
    content, limits = Path("model").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        assert_one_line_error(capfd, [*FIT, "--save", "model"], "Cannot write 'model'")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("model").read_bytes() == content
    assert sorted(path.name for path in Path().iterdir()) == ["model", "train.csv"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Needs /dev/full.")
def test_failed_write_to_standard_output_is_one_line():
    with Path("/dev/full").open("wb") as stdout:
        command = [sys.executable, "-m", "discrim", *PREDICT]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, result.stderr) == (2, "error: Cannot write standard output: No space left on device.\n")


@posix_only
def test_sigterm_deletes_the_spooled_input(tmp_path):
    (spool_directory := tmp_path / "spool").mkdir()
    command, environment = [sys.executable, "-m", "discrim", "predict", "model", "-"], {"TMPDIR": str(spool_directory)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | environment) as process:
        while process.poll() is None and not any(spool_directory.glob("*/table")):
            time.sleep(0.02)
        process.terminate()
        assert process.wait(timeout=30) == 128 + signal.SIGTERM
    assert list(spool_directory.iterdir()) == []


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_out_of_memory_names_the_file(capfd, monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("discrim.io.delimited.DelimitedReader.read_chunks", raise_error)
    assert_one_line_error(capfd, [*FIT, "--save", "model"], "memory", "'train.csv'")


def test_model_that_declares_a_huge_array_is_rejected(capfd):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile("model") as original, zipfile.ZipFile("huge", "w") as archive:
        for name in original.namelist():
            archive.writestr(name, header.getvalue() if name == "0.npy" else original.read(name))
    assert_one_line_error(capfd, ["predict", "huge", "train.csv"], "'huge'", "declares the shape")


def test_model_whose_member_expands_beyond_memory_is_rejected(capfd):
    with zipfile.ZipFile("model", "a") as archive:
        archive.writestr("999.npy", b"")
        archive.getinfo("999.npy").file_size = 10**15
    assert_one_line_error(capfd, PREDICT, "'model'", "GB of memory")


@pytest.mark.parametrize("arguments", [PREDICT, ["export", "model", "--sql", "t"], ["monitor", "model", "train.csv"]])
def test_control_characters_are_escaped_on_a_terminal(capfd, monkeypatch, table, arguments):
    table.replace({"low": "\x1b]0;low\x07"}).to_csv("train.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert [main([*FIT, "--save", "model"]), main(arguments)] == [0, 0]
    assert {"\x1b", "\x07"}.isdisjoint("".join(capfd.readouterr()))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_repeated_name_is_refused_only_if_it_is_in_use(capfd, table, suffix):
    names, columns = ["a", "b", *["area"] * 5, "y"], [table.a, table.b, *[table.a**2] * 5, table.y]
    pd.concat(columns, axis=1).to_csv("repeated.csv", header=names, index=False)
    pq.write_table(pa.table(list(map(pa.array, columns)), names=names), "repeated.parquet")
    fit = ["fit", f"repeated.{suffix}", "--save", "model", "--label"]
    for options in (["y"], ["area"], ["y", "--features", "a,area"]):
        assert_one_line_error(capfd, [*fit, *options], "more than one column named 'area'")
    for options in (["--features", "a,b"], ["--ignore", "area"]):
        assert main([*fit, "y", *options]) == 0
        assert main(["predict", "model", f"repeated.{suffix}"]) == 0
    assert main(["analyze", f"repeated.{suffix}", "--label", "y", "--ignore", "area"]) == 0


@pytest.mark.parametrize("first_row", ["foo,bar", "sensor fault,sensor fault", "lost,broken"])
def test_first_row_of_words_keeps_its_index(capfd, first_row):
    assert predict_text(capfd, f"a,b\n{first_row}\n0,0\n6,6\n") == ["", "low", "high"]


@pytest.mark.parametrize("units", ["millimetres,kilograms", "cm,arbitrary", "[a],[b]", "beats/min,score"])
def test_spelled_out_units_give_no_prediction_row(capfd, units):
    assert predict_text(capfd, f"a,b\n{units}\n0,0\n6,6\n") == ["low", "high"]


def test_predictions_with_sets_are_replaceable():
    Path("out.csv").write_text("predicted,p_high,p_low,typicality,note,set\nlow,0,1,0.5,,{low}\n")
    assert main([*PREDICT, "--output", "out.csv"]) == 0


@pytest.mark.parametrize("code", ["999", "unknown"])
def test_kept_column_retains_its_missing_code(capfd, code):
    Path("new.csv").write_text(f"a,b\n0,0\n{code},6\n6,6\n")
    assert main(["predict", "model", "new.csv", "--keep", "a", "--na", f"a={code}"]) == 0
    output = pd.read_csv(io.StringIO(capfd.readouterr().out), dtype=str, keep_default_na=False)
    assert (output.a.tolist(), output.predicted.tolist()) == (["0", code, "6"], ["low", "high", "high"])
    assert output.note[1] == "used 1 of 2 columns"
