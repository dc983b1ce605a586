"""`uqrun export`"""

from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import StudyPath, find_study, validate_output_path
from alwpr_cli.errors import UsageError


def export(
    study: StudyPath = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="A .csv, .json or .h5 file; .onnx with --surrogate.")
    ] = None,
    validation: Annotated[
        bool, typer.Option("--validation", help="The runs of 'uqrun validate' instead.")
    ] = False,
    pending: Annotated[
        bool, typer.Option("--pending", help="The points that have no result yet instead.")
    ] = False,
    surrogate: Annotated[
        bool, typer.Option("--surrogate", help="The surrogate instead, as an ONNX model.")
    ] = False,
) -> None:
    """Write the runs as a table, or the surrogate as an ONNX model."""
    if surrogate:
        if validation or pending:
            raise UsageError("--validation and --pending select runs, and --surrogate writes none. Give one.")
        _export_surrogate(find_study(study), output)
        return
    from alwpr_cli.export.point_table import require_no_results, write_points
    from alwpr_cli.export.run_table import write_runs
    from alwpr_cli.inputs import InputDistribution
    from alwpr_cli.study.store import read_study

    validate_output_path(output, study := find_study(study))
    state = read_study(study, with_model=False)
    if pending:
        require_no_results(output, state.config)
        rows = state.get_input_rows(state.select_runs("pending", validation=validation))
        write_points(output, InputDistribution(state.config, state.samples), rows)
        return
    write_runs(output, state, [run for run in state.select_runs(validation=validation) if run.result])


def _export_surrogate(study: Path, output: Path | None) -> None:
    if output is None:
        raise UsageError("--surrogate writes a binary file. Name it, as in '-o model.onnx'.")
    validate_output_path(output, study, suffixes=(".onnx",))

    from alwpr_cli.export.onnx.writer import write_surrogate
    from alwpr_cli.workflows.training import open_fitted_study

    write_surrogate(output, open_fitted_study(study))
