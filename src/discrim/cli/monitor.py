"""The monitor command."""

from pathlib import Path

from discrim.cli.console import print_json, print_message
from discrim.cli.options import DEFAULT_READ_OPTIONS, JsonFlag, ReadOptionGroup
lazy from discrim.core.runtime.findings import escape_control_characters
lazy from discrim.datasets.row_selection import validate_selection
lazy from discrim.persistence.model_files import load
lazy from discrim.streaming.file_monitoring import describe_skipped_rows, monitor_file
lazy from discrim.streaming.model_input import open_source_for_model

EXIT_DRIFT = 3


def monitor(
    model: Path, file: str, /, *, json: JsonFlag = False, read_options: ReadOptionGroup = DEFAULT_READ_OPTIONS
) -> int:
    """Test an unlabeled batch for drift. The exit status is 3 if drift is detected.

    Parameters
    ----------
    model
        A saved model.
    file
        The batch. A dash is standard input.
    """
    estimator = load(model)
    with open_source_for_model(estimator, file, read_options) as source:
        validate_selection([source])
        result, skipped = monitor_file(estimator, source)
    print_message(source.read_note)
    if skipped:
        print_message(f"warning: {describe_skipped_rows(skipped)}")
    if json:
        print_json(result.to_dict())
    else:
        print("\n".join(map(escape_control_characters, result.text.split("\n"))))
    return EXIT_DRIFT if result.drifted else 0
