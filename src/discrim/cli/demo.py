"""The demo command."""

from pathlib import Path
from typing import Literal
lazy from dataclasses import replace

from discrim.cli.console import print_message, show_analysis
from discrim.cli.options import JsonFlag, validate_paths
from discrim.io.output_kinds import OutputKind
lazy from discrim.analysis.analyze import analyze
lazy from discrim.cli.demo_data import load_demo_table

DemoName = Literal["iris", "wine", "breast_cancer", "digits", "tilted", "ring"]


def demo(name: DemoName = "iris", /, *, json: JsonFlag = False) -> None:
    """Analyze bundled data, and write the HTML report into the current directory.

    Parameters
    ----------
    name
        The data: four sets from scikit-learn, two tilted clusters, or a ring around a cluster.
    """
    path = Path(f"discrim-{name}.html")
    validate_paths({OutputKind.REPORT: path}, [])
    analysis = analyze(load_demo_table(name), "class")
    analysis = replace(analysis, dataset=replace(analysis.dataset, source=name))
    analysis.to_html(path)
    show_analysis(analysis, json)
    print_message(f"The full report is in {path}.")
