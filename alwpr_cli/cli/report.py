"""`uqrun report`"""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import StudyPath, find_study, validate_output_path
from alwpr_cli.cli.statistics_options import add_statistics_options


class FigureFormat(StrEnum):
    png = "png"
    svg = "svg"


@add_statistics_options
def report(
    get_request: Callable,
    study: StudyPath = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's heading. Default: the study's name.")] = None,
    figures: Annotated[
        Path | None, typer.Option(help="A directory to write each figure into as well.")
    ] = None,
    figure_format: Annotated[
        FigureFormat, typer.Option(help="The format of those files.")
    ] = FigureFormat.png,
    entries: Annotated[
        list[str] | None,
        typer.Option("--entry", help="Show the density and response of this entry, as in u[12]."),
    ] = None,
) -> None:
    """Write one self-contained HTML page of results and figures."""
    study_path = find_study(study)
    validate_output_path(output, study_path, suffixes=(".html", ".htm"))

    from alwpr_cli.report.page import PageOptions, write_report
    from alwpr_cli.workflows.protected_files import require_unprotected
    from alwpr_cli.workflows.training import open_fitted_study

    if figures:
        require_unprotected(figures.glob(f"*.{figure_format}"), study_path)
    request, options = get_request(), PageOptions(title, entries or (), figures, figure_format)
    write_report(open_fitted_study(study_path), study_path, output, request, options)
    print(f"Wrote {output}", file=sys.stderr)
