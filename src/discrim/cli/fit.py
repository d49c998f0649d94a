"""The fit command."""

from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
lazy import distributed

from discrim.cli import options
from discrim.cli.console import describe_decision, print_message
from discrim.core.runtime.errors import InputError
from discrim.io.output_kinds import OutputKind
from discrim.models.registry import MODEL_SPECS, get_model_spec
lazy from discrim.io.source import join_read_notes
lazy from discrim.persistence.model_files import save as save_model
lazy from discrim.streaming.fitting import fit_files
lazy from discrim.streaming.training_files import open_training_files

CONNECT_TIMEOUT_SECONDS = 10


def fit(
    *files: str,
    label: options.Label,
    save: Path,
    model: Annotated[
        str, Parameter(help=f"The rule: {', '.join(MODEL_SPECS)}. Run analyze to learn which suits the data.")
    ] = "linear",
    features: options.Features = None,
    ignore: options.Ignore = None,
    weights: options.Weights = None,
    weight_type: options.WeightType = None,
    priors: options.Priors = None,
    costs: options.Costs = None,
    shrinkage: str | None = None,
    missing: options.Missing = "fill",
    transform: options.Transform = None,
    scheduler: str | None = None,
    read_options: options.ReadOptionGroup = options.DEFAULT_READ_OPTIONS,
) -> None:
    """Fit one rule to files of any size, in bounded memory, and save it.

    Parameters
    ----------
    files
        The tables, which must have the same columns. A dash is standard input.
    save
        Write the model here.
    shrinkage
        A number from 0 to 1, auto or cv.
    scheduler
        The address of a Dask scheduler whose workers read the files, one each.
    """
    if not files:
        raise InputError("Specify at least one file to fit on.")
    options.validate_paths({OutputKind.MODEL: save}, files)
    estimator = get_model_spec(model).create_estimator()
    if shrinkage is not None:
        if "shrinkage" not in estimator.get_params():
            raise InputError(f"--shrinkage does not apply to the {model} rule, which chooses its own.")
        estimator.set_params(shrinkage=options.parse_shrinkage(shrinkage))
    parsed_priors, parsed_costs = options.parse_priors(priors), options.parse_costs(costs)
    should_fill = missing == "fill" and "missing" in estimator.get_params()
    with (
        nullcontext() if scheduler is None else _connect_to_scheduler(scheduler) as client,
        open_training_files(
            files, label, features, ignore, weights, read_options, client, should_fill
        ) as training_files,
    ):
        findings = fit_files(estimator, training_files, parsed_priors, parsed_costs, weight_type, transform or "none")
    print_message(join_read_notes(training_files.sources))
    for finding in [*training_files.statistics.build_findings(), *findings, *estimator.findings_]:
        print_message(f"{finding.severity}: {finding.text}")
    save_model(estimator, save)
    column_count = estimator.n_features_in_
    shape = f"{training_files.statistics.rows_used:,} rows, {column_count:,} column{'' if column_count == 1 else 's'}"
    print(f"Fitted the {model} rule to {shape} and {len(estimator.classes_):,} classes.")
    print(describe_decision(estimator))


def _connect_to_scheduler(address: str) -> Any:
    if find_spec("distributed") is None:
        raise InputError('--scheduler needs the dask extra. In a clone of discrim, run: pip install ".[dask]"')
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to a Dask scheduler at {address!r}: {error}") from error
