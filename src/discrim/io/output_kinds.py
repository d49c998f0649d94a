"""Recognition of the files that discrim writes, so that an output option never replaces any other file."""

import csv
import io
import re
import zlib
from enum import StrEnum
from pathlib import Path
lazy import zipfile

from discrim.core.runtime.errors import InputError

MODEL_DOCUMENT_NAME = "model.json"
PREFIX_BYTES = 2**22
MAX_HEADER_BYTES = 2**27  # The header of explained predictions names every input column.
PREDICTION_COLUMNS = {"predicted", "typicality", "note"}
CASEWISE_COLUMNS = {"row", "actual", "predicted", "note"}
ONNX_PATTERN = re.compile(rb"\x08.\x12\x07discrim", re.DOTALL)  # The fields ir_version and producer_name.
CHECKSUM_TEMPLATE = b"Made by discrim. Checksum %08x."  # An edit leaves it stale, or removes it.
REPORT_PATTERN = re.compile(rb"\s*<!DOCTYPE html>.{0,4000}<title>Discriminant analysis", re.DOTALL | re.IGNORECASE)


class OutputKind(StrEnum):
    MODEL = "a discrim model"
    REPORT = "a discrim report"
    PREDICTIONS = "a file of discrim predictions"
    CASEWISE = "a file of discrim casewise results"
    WORD = "an unedited Word report from discrim"
    EXCEL = "an unedited Excel report from discrim"
    LATEX = "an unedited LaTeX report from discrim"
    ONNX = "an ONNX model from discrim"


def require_replaceable(path: Path, kind: OutputKind) -> None:
    """Raise InputError if `path` is a nonempty regular file that is not of `kind`."""
    if path.is_file() and path.stat().st_size and _detect_output_kind(path) is not kind:
        advice = "Specify another name, or delete the file first."
        raise InputError(f"Cannot write {str(path)!r}: the file exists and is not {kind}. {advice}")


def add_latex_checksum(content: bytes) -> bytes:
    """Prepend a comment by which `require_replaceable` recognizes the unedited document."""
    return b"% " + CHECKSUM_TEMPLATE % zlib.crc32(content) + b"\n" + content


def add_archive_checksum(buffer: io.BytesIO) -> bytes:
    """Return a Word or Excel file with a ZIP comment by which `require_replaceable` recognizes it as unedited."""
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = _compute_archive_comment(archive)
    return buffer.getvalue()


def _compute_archive_comment(archive: zipfile.ZipFile) -> bytes:
    return CHECKSUM_TEMPLATE % zlib.crc32(b"".join(member.CRC.to_bytes(4) for member in archive.infolist()))


def _detect_output_kind(path: Path) -> OutputKind | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return _detect_archive_kind(archive)
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        with path.open("rb") as file:
            prefix = file.read(PREFIX_BYTES) + file.readline(MAX_HEADER_BYTES)
    if prefix.startswith(b"% Made by discrim."):
        content = path.read_bytes()
        return OutputKind.LATEX if content == add_latex_checksum(content.partition(b"\n")[2]) else None
    if ONNX_PATTERN.match(prefix):
        return OutputKind.ONNX
    if REPORT_PATTERN.match(prefix):
        return OutputKind.REPORT
    return _detect_table_kind(prefix)


def _detect_archive_kind(archive: zipfile.ZipFile) -> OutputKind | None:
    names = {name for name in archive.namelist() if not name.endswith(".npy")}
    if archive.comment != _compute_archive_comment(archive):
        return OutputKind.MODEL if names == {MODEL_DOCUMENT_NAME} else None
    return OutputKind.WORD if "word/document.xml" in names else OutputKind.EXCEL


def _detect_table_kind(prefix: bytes) -> OutputKind | None:
    try:
        names = next(csv.reader(io.StringIO(prefix.decode(errors="replace"), newline="")), [])
    except csv.Error:
        return None
    # A column after "note" or "set" was added by the user, so the file holds data that discrim cannot write again.
    has_final_columns = names[-1:] == ["note"] or names[-2:] == ["note", "set"]
    if not has_final_columns or not any(name.startswith("p_") for name in names):
        return None
    if CASEWISE_COLUMNS.issubset(names) and "typicality" not in names:
        return OutputKind.CASEWISE
    return OutputKind.PREDICTIONS if PREDICTION_COLUMNS.issubset(names) else None
