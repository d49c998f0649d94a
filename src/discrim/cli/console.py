"""Command output: results go to standard output, and everything else to standard error."""

import io
import json
import sys
from collections.abc import Buffer
from typing import Any, BinaryIO, cast
lazy import shutil

lazy from rich.console import Console

lazy from discrim.core.runtime.findings import escape_control_characters, format_list
lazy from discrim.report.terminal import print_analysis


def print_message(message: str) -> None:
    """Print `message` to standard error, unless it is empty."""
    if message:
        print(escape_control_characters(message), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def get_output_stream() -> BinaryIO:
    """Return standard output as a stream of UTF-8 bytes. On a terminal, it escapes control characters."""
    sys.stdout.flush()
    return cast("BinaryIO", _TerminalWriter()) if sys.stdout.isatty() else sys.stdout.buffer


class _TerminalWriter(io.RawIOBase):
    """Escapes control characters other than newlines. Every write must consist of whole UTF-8 characters."""

    has_warned = False

    def write(self, data: Buffer, /) -> int:
        text = str(data, "utf-8", "surrogateescape")
        escaped_text = "\n".join(map(escape_control_characters, text.split("\n")))
        if escaped_text != text and not self.has_warned:
            print_message("warning: Non-printable characters are shown escaped. Redirect the output for exact text.")
            self.has_warned = True
        sys.stdout.buffer.write(escaped_text.encode())
        return memoryview(data).nbytes


def show_analysis(analysis: Any, as_json: bool) -> None:
    if as_json:
        print_message(analysis.dataset.read_note)
        print_json(analysis.to_dict())
    else:
        print_analysis(analysis, Console(width=min(shutil.get_terminal_size((100, 24)).columns, 100), highlight=False))


def describe_decision(model: Any) -> str:
    """Return the priors and costs in one line."""
    labels = model.classes_.tolist()
    priors = format_list([f"{label}={prior:.4g}" for label, prior in zip(labels, model.priors_, strict=True)])
    cost_rows = format_list([" ".join(f"{cost:g}" for cost in row) for row in model.costs_])
    costs = "equal" if model.costs is None else f"{cost_rows} (by true class)"
    return escape_control_characters(f"Priors: {priors}. Costs: {costs}.")
