"""`uqrun stats`"""

import sys
from collections.abc import Callable

from alwpr_cli.cli.arguments import AsJson, OutputPath, StudyPath, find_study, validate_output_path
from alwpr_cli.cli.statistics_options import add_statistics_options
from alwpr_cli.errors import UsageError


@add_statistics_options
def stats(
    get_request: Callable, study: StudyPath = None, as_json: AsJson = False, output: OutputPath = None
) -> None:
    """Compute statistics of the outputs, with 95% intervals."""
    from alwpr_cli.io.writers import get_file_format, write_json

    validate_output_path(output, study := find_study(study), suffixes=(".csv", ".json", ".h5", ".nc"))
    request = get_request()
    has_row_statistics = request.moments or request.sobol or bool(request.quantiles or request.exceed)
    has_row_statistics |= request.yield_ or request.tolerances
    if (
        output
        and get_file_format(output) == "csv"
        and has_row_statistics + request.pdf + request.covariance + request.optimum > 1
    ):
        raise UsageError(
            f"{output}: --pdf, --covariance and --optimum each fill a table. "
            "Request one alone, or write .json or .h5."
        )
    if output and output.suffix.lower() == ".nc" and not request.posterior:
        raise UsageError(f"{output}: this format holds posterior samples. Add --posterior, or write .h5.")

    from alwpr_cli.analysis.statistics import compute_statistics
    from alwpr_cli.cli.stats_text import format_header, format_statistics
    from alwpr_cli.export.statistics_table import write_statistics
    from alwpr_cli.workflows.training import open_fitted_study

    results = compute_statistics(open_fitted_study(study), request)
    if output:
        write_statistics(output, results)
    results.pop("samples", None)  # They are for files, and would bury the statistics.
    if as_json:
        write_json(None, results)
    elif output:
        print(*format_header(results), f"Wrote {output}.", sep="\n", file=sys.stderr)
    else:
        print(*format_statistics(results), sep="\n")
